"""Reads the metadata and the tensor directory of a GGUF file.

The `gguf` package's reader makes an array for every token, which takes seconds for a small
vocabulary and grows from there. This one takes milliseconds.
"""

import mmap
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from backends.protocol import LoadError

MAGIC = b"GGUF"
_STRING, _ARRAY = 8, 9
_NUMBERS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))


@dataclass(frozen=True)
class Entry:
    shape: tuple[int, ...]  # rows first, as NumPy has it
    type: int
    start: int  # in the file


@dataclass(frozen=True)
class Header:
    metadata: dict[str, Any]
    entries: dict[str, Entry]


def read_header(path: Path) -> Header:
    with path.open("rb") as file:
        if file.read(4) != MAGIC:
            raise LoadError(f"{path} is not a GGUF file")
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            try:
                return _Cursor(data).header(path)
            except (
                struct.error,
                KeyError,
                ValueError,
                TypeError,
                RecursionError,
                OverflowError,
            ) as fault:
                raise LoadError(f"{path} has a truncated or damaged header") from fault


class _Cursor:
    def __init__(self, data: mmap.mmap) -> None:
        self._data = data
        self._at = len(MAGIC)

    def header(self, path: Path) -> Header:
        if (version := self._number("I")) not in (2, 3):
            raise LoadError(f"{path} is GGUF version {version}; versions 2 and 3 can be read")
        tensor_count, key_count = self._number("Q"), self._number("Q")
        metadata = {self._string(): self._value(self._number("I")) for _ in range(key_count)}
        directory = [
            (self._string(), self._shape(), self._number("I"), self._number("Q"))
            for _ in range(tensor_count)
        ]
        data = self._at + -self._at % (metadata.get("general.alignment") or 32)
        entries = {name: Entry(shape, kind, data + at) for name, shape, kind, at in directory}
        return Header(metadata, entries)

    def _value(self, kind: int) -> Any:
        if kind == _STRING:
            return self._string()
        if kind != _ARRAY:
            return self._number(_NUMBERS[kind])
        kind, count = self._number("I"), self._number("Q")
        if kind == _STRING:
            return self._strings(count)
        if kind == _ARRAY:
            return [self._value(kind) for _ in range(count)]
        item = np.dtype("<" + _NUMBERS[kind])
        return np.frombuffer(self._bytes(count * item.itemsize), item)

    def _shape(self) -> tuple[int, ...]:
        return tuple(reversed([self._number("Q") for _ in range(self._number("I"))]))

    def _string(self) -> str:
        return self._bytes(self._number("Q")).decode(errors="replace")

    def _strings(self, count: int) -> list[str]:
        """Most of a header is here, so the calls are written out."""
        data, at, length_at, strings = self._data, self._at, struct.Struct("<Q").unpack_from, []
        for _ in range(count):
            start, at = at + 8, at + 8 + length_at(data, at)[0]
            strings.append(data[start:at].decode(errors="replace"))
        self._at = at
        return strings

    def _number(self, code: str) -> Any:
        (value,) = struct.unpack_from("<" + code, self._data, self._at)
        self._at += struct.calcsize("<" + code)
        return value

    def _bytes(self, count: int) -> bytes:
        start, self._at = self._at, self._at + count
        if self._at > len(self._data):
            raise ValueError("past the end")
        return self._data[start : self._at]
