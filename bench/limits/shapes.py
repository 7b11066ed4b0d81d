"""The ways in which a value can grow. Each makes JSON for a count of its units."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

HOLE = "<grows here>"
LARGEST_NUMBER = 10**9
_INDEX = "NNNNNNN"  # in an item, it becomes the item's number


@dataclass(frozen=True)
class Shape:
    name: str
    make: Callable[[int], bytes]
    most: int | None = None  # units, where the schema says so
    beside: dict[str, Any] = field(default_factory=dict)  # fields that it needs in the body


def text(name: str, unit: str, start: str = "", end: str = "") -> Shape:
    written = _dumps(unit)[1:-1]
    opening = _dumps(start)[:-1]
    closing = _dumps(end)[1:]
    return Shape(name, lambda count: opening + _repeated(written, count, b"") + closing)


def items(name: str, item: object) -> Shape:
    return Shape(name, lambda count: b"[%b]" % _repeated(_dumps(item), count))


def entries(name: str, value: object) -> Shape:
    entry = _dumps({_INDEX: value})[1:-1]
    return Shape(name, lambda count: b"{%b}" % _repeated(entry, count))


def within(outer: object, inner: Shape) -> Shape:
    """`outer` has HOLE where the inner one goes."""
    return replace(inner, make=lambda count: filled(outer, inner.make(count)))


def filled(outer: object, written: bytes) -> bytes:
    return _dumps(outer).replace(_dumps(HOLE), written)


def needing(shape: Shape, **beside: Any) -> Shape:
    return replace(shape, beside=beside)


def number(most: float | None) -> Shape:
    return Shape("number", lambda count: b"%d" % count, int(most or LARGEST_NUMBER))


def numbered(prefix: str) -> str:
    return prefix + _INDEX


def _repeated(item: bytes, count: int, joint: bytes = b",") -> bytes:
    if _INDEX.encode() not in item:
        return (item + joint) * (count - 1) + item
    return joint.join(item.replace(_INDEX.encode(), b"%07d" % index) for index in range(count))


def _dumps(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()


WORDS = text("words", "A cat sat. ")
CHINESE = text("Chinese", "今天天气很好。")
BLANKS = text("blanks", " \n", start="A")
EMOJI = text("one emoji", "A cat sat. ", start="😀")  # Python then takes 4 bytes for each letter
BASE64 = text("base64", "QSBjYXQu")
EMPTY_LISTS = items("empty lists", [])
NUMBERS = items("numbers", 1)
KEYS = entries("keys", 1)
