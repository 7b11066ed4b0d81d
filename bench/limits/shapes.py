"""The ways in which a value can grow. Each makes JSON for a count of its units."""

import json
from collections.abc import Callable
from dataclasses import dataclass

LARGEST_NUMBER = 10**9
_INDEX = "NNNNNNN"  # in an item, it becomes the item's number


@dataclass(frozen=True)
class Shape:
    name: str
    make: Callable[[int], bytes]
    most: int | None = None  # units, where the schema says so


def text(name: str, unit: str, start: str = "") -> Shape:
    written = _dumps(unit)[1:-1]
    return Shape(name, lambda count: _dumps(start)[:-1] + written * count + b'"')


def items(name: str, item: object) -> Shape:
    return Shape(name, lambda count: b"[%b]" % _repeated(_dumps(item), count))


def entries(name: str, value: object) -> Shape:
    entry = _dumps({_INDEX: value})[1:-1]
    return Shape(name, lambda count: b"{%b}" % _repeated(entry, count))


def number(most: float | None) -> Shape:
    return Shape("number", lambda count: b"%d" % count, int(most or LARGEST_NUMBER))


def numbered(prefix: str) -> str:
    return prefix + _INDEX


def _repeated(item: bytes, count: int) -> bytes:
    if _INDEX.encode() not in item:
        return (item + b",") * (count - 1) + item
    return b",".join(item.replace(_INDEX.encode(), b"%07d" % index) for index in range(count))


def _dumps(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()


WORDS = text("words", "A cat sat. ")
CHINESE = text("Chinese", "今天天气很好。")
BLANKS = text("blanks", " \n", start="A")
BASE64 = text("base64", "QSBjYXQu")
EMPTY_LISTS = items("empty lists", [])
NUMBERS = items("numbers", 1)
KEYS = entries("keys", 1)
