"""Bytes to text, as editors and shells really save it."""

import codecs
import json
import re
from collections.abc import Iterator
from pathlib import Path

from backends.protocol import LoadError

SURROGATE = re.compile(r"[\ud800-\udfff]")
LONG_TEXT = 2**16  # characters


def is_long(text: str | bytes) -> bool:
    """Whether `regex` should give up the GIL to search it. To get it back can take milliseconds."""
    return len(text) > LONG_TEXT


def decode_text(raw: bytes) -> str:
    """Reads UTF-8, UTF-16 or UTF-32, with or without a byte order mark."""
    encoding = json.detect_encoding(raw)
    try:
        return raw.decode(encoding)
    except UnicodeDecodeError as fault:
        raise _undecodable(fault.start, encoding) from fault


def decode_in_pieces(raw: bytes) -> Iterator[str]:
    """As `decode_text`, but it lets surrogates pass, and never cuts between a pair of them."""
    encoding = json.detect_encoding(raw)
    decoder = codecs.getincrementaldecoder(encoding)("surrogatepass")
    held = ""
    for start in range(0, len(raw), LONG_TEXT):
        end = min(start + LONG_TEXT, len(raw))
        try:
            piece = held + decoder.decode(raw[start:end], final=end == len(raw))
        except UnicodeDecodeError as fault:
            raise _undecodable(end - len(fault.object) + fault.start, encoding) from fault
        held = piece[-1] if "\ud800" <= piece[-1:] < "\udc00" else ""
        yield piece.removesuffix(held)
    yield held


def _undecodable(position: int, encoding: str) -> ValueError:
    return ValueError(f"byte {position} is not valid {encoding.upper()}; save the text as UTF-8")


def read_text(path: Path) -> str:
    """Reads a file that the user named. Any failure is a LoadError of one line."""
    try:
        return decode_text(path.read_bytes())
    except OSError as fault:
        raise LoadError(f"Cannot read {path}: {fault.strerror}") from fault
    except ValueError as fault:
        raise LoadError(f"Cannot read {path}: {fault}") from fault
