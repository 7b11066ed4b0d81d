"""Reads the metadata and the tensor directory of a GGUF file.

The `gguf` package's reader makes an array for every token, which takes seconds for a small
vocabulary and grows from there. This one takes milliseconds.
"""

import mmap
import struct
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backends.protocol import LoadError

MAGIC = b"GGUF"
_DEFAULT_ALIGNMENT = 32
_LONGEST_HEADER = 2**27  # bytes; the largest vocabularies take an eighth of that
# GGUF's value types. The numeric ones are given with their codes in `struct`.
_STRING = 8
_ARRAY = 9
_NUMBERS = {
    0: "B",
    1: "b",
    2: "H",
    3: "h",
    4: "I",
    5: "i",
    6: "f",
    7: "?",
    10: "Q",
    11: "q",
    12: "d",
}
_PARSE_ERRORS = (struct.error, KeyError, ValueError, TypeError, RecursionError, OverflowError)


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
                return _HeaderParser(data).header(str(path))
            except _PARSE_ERRORS as fault:
                raise LoadError(f"{path} has a truncated or damaged header") from fault


def read_streamed_header(chunks: Iterable[bytes], name: str) -> Header:
    """Takes at most about twice the header's bytes. A header does not state its own length."""
    data = bytearray()
    tried = 0
    for chunk in chunks:
        data += chunk
        if len(data) >= max(2 * tried, len(MAGIC)):
            tried = len(data)
            if header := _header_if_whole(bytes(data), name):
                return header
        if len(data) > _LONGEST_HEADER:
            break
    if header := _header_if_whole(bytes(data), name):
        return header
    raise LoadError(f"{name} has a truncated or damaged header")


def _header_if_whole(data: bytes, name: str) -> Header | None:
    if not data.startswith(MAGIC):
        raise LoadError(f"{name} is not a GGUF file")
    try:
        return _HeaderParser(data).header(name)
    except _PARSE_ERRORS:
        return None


class _HeaderParser:
    def __init__(self, data: mmap.mmap | bytes) -> None:
        self._data = data
        self._at = len(MAGIC)

    def header(self, file: str) -> Header:
        if (version := self._number("I")) not in (2, 3):
            raise LoadError(f"{file} is GGUF version {version}; versions 2 and 3 can be read")
        tensor_count = self._number("Q")
        key_count = self._number("Q")

        metadata = {}
        for _ in range(key_count):
            key = self._string()
            metadata[key] = self._value(self._number("I"))

        directory = []
        for _ in range(tensor_count):
            name = self._string()
            shape = self._shape()
            kind = self._number("I")
            offset = self._number("Q")
            directory.append((name, shape, kind, offset))

        alignment = metadata.get("general.alignment") or _DEFAULT_ALIGNMENT
        if not isinstance(alignment, int) or alignment < 0:
            raise ValueError("its general.alignment is no count of bytes")
        padding = -self._at % alignment
        data_start = self._at + padding
        entries = {
            name: Entry(shape, kind, data_start + offset) for name, shape, kind, offset in directory
        }
        return Header(metadata, entries)

    def _value(self, kind: int) -> Any:
        if kind == _STRING:
            return self._string()
        if kind != _ARRAY:
            return self._number(_NUMBERS[kind])
        return self._array()

    def _array(self) -> list[Any] | NDArray[Any]:
        kind = self._number("I")
        count = self._number("Q")
        if kind == _STRING:
            return self._strings(count)
        if kind == _ARRAY:
            return [self._array() for _ in range(count)]
        item = np.dtype("<" + _NUMBERS[kind])
        return np.frombuffer(self._bytes(count * item.itemsize), item)

    def _shape(self) -> tuple[int, ...]:
        rank = self._number("I")
        sizes = [self._number("Q") for _ in range(rank)]
        return tuple(reversed(sizes))

    def _string(self) -> str:
        return self._bytes(self._number("Q")).decode(errors="replace")

    def _strings(self, count: int) -> list[str]:
        """Most of a header is read here, so `_string` is inlined for speed."""
        data = self._data
        at = self._at
        read_length = struct.Struct("<Q").unpack_from
        strings = []
        for _ in range(count):
            (length,) = read_length(data, at)
            start = at + 8
            at = start + length
            strings.append(data[start:at].decode(errors="replace"))
        if at > len(data):
            raise ValueError("past the end")
        self._at = at
        return strings

    def _number(self, code: str) -> Any:
        (value,) = struct.unpack_from("<" + code, self._data, self._at)
        self._at += struct.calcsize("<" + code)
        return value

    def _bytes(self, count: int) -> bytes:
        start = self._at
        self._at += count
        if self._at > len(self._data):
            raise ValueError("past the end")
        return self._data[start : self._at]
