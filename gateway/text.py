"""Bytes to text, as editors and shells really save it."""

import json
import re
from pathlib import Path

from backends.protocol import LoadError

SURROGATE = re.compile(r"[\ud800-\udfff]")
LONG_TEXT = 2**16  # characters


def is_long(text: str) -> bool:
    """Whether `regex` should give up the GIL to search it. To get it back can take milliseconds."""
    return len(text) > LONG_TEXT


def decode_text(raw: bytes, errors: str = "strict") -> str:
    """Reads UTF-8, UTF-16 or UTF-32, with or without a byte order mark."""
    encoding = json.detect_encoding(raw)
    try:
        return raw.decode(encoding, errors)
    except UnicodeDecodeError as fault:
        raise ValueError(
            f"byte {fault.start} is not valid {encoding.upper()}; save the text as UTF-8"
        ) from fault


def read_text(path: Path) -> str:
    """Reads a file that the user named. Any failure is a LoadError of one line."""
    try:
        return decode_text(path.read_bytes())
    except OSError as fault:
        raise LoadError(f"Cannot read {path}: {fault.strerror}") from fault
    except ValueError as fault:
        raise LoadError(f"Cannot read {path}: {fault}") from fault
