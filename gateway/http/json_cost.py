"""What JSON would cost to parse, which its length does not tell.

Parsing holds the GIL from start to end. Base64 is quick, but the same bytes as `[[],[],...]` take
seconds and gigabytes, and one emoji makes Python widen every character of its string.
A unit of cost is about 10 ns.
"""

import math
import re
from collections.abc import Iterator

VALUE = 32  # a string, a key, a fraction, an array or an object
ESCAPE = 2
COMMA = 2  # beside its byte
PART = 1000  # of a multipart form
WINDOW = 2**18

_MASK = b"__"  # for an escape that would mislead a search for quotes
_LONGEST_ESCAPE = len(rb"\u0000")
_WIDE_ESCAPE = re.compile(rb"\\u(?!00[0-7])")  # Gson and .NET escape even base64's signs


def json_cost(text: bytes, most: float = math.inf) -> int:
    """Each byte outside strings counts, but for white space, and so does each escape.

    The count stops soon after it has passed `most`.
    """
    cost = 0
    strings = _Strings()
    for window, escapes in _windows(text):
        pieces = window.split(b'"')
        outside = b"".join(pieces[strings.is_within :: 2]).translate(None, b" \t\r\n")
        values = len(outside) - len(outside.translate(None, b"[{."))
        cost += len(outside) + VALUE * values + COMMA * outside.count(b",") + ESCAPE * escapes
        strings.read(pieces)
        if cost + strings.cost > most:
            break
    return cost + strings.cost


def wide_text_cost(size: int) -> int:
    """For the bytes of text that is not all ASCII."""
    return size // 2


def _windows(text: bytes) -> Iterator[tuple[bytes, int]]:
    """Each with its number of escapes. None ends within an escape, or has an escaped quote."""
    start = 0
    while start < len(text):
        window = text[start : start + WINDOW]
        escapes = 0
        if b"\\" in window:
            masked = window.replace(b"\\\\", _MASK).replace(b'\\"', _MASK)
            cut_escape = masked.find(b"\\", WINDOW - _LONGEST_ESCAPE + 1)
            end = cut_escape if cut_escape > 0 else len(window)
            escapes = window.count(b"\\", 0, end) - window.count(b"\\\\", 0, end)
            window = masked[:end]
        start += len(window)
        yield window, escapes


class _Strings:
    """Counts the strings, and the bytes of those that are not all ASCII. They may span windows.

    A character that is written as its number counts only as an escape.
    """

    def __init__(self) -> None:
        self.is_within = False
        self._count = 0
        self._wide_bytes = 0
        self._uncounted = 0  # bytes of the open string
        self._is_wide = False

    @property
    def cost(self) -> int:
        return VALUE * self._count + wide_text_cost(self._wide_bytes)

    def read(self, pieces: list[bytes]) -> None:
        """The pieces of a window between its quotes."""
        for index, piece in enumerate(pieces):
            if index:
                self._pass_quote()
            if self.is_within:
                self._add(piece)

    def _pass_quote(self) -> None:
        self.is_within = not self.is_within
        self._count += self.is_within
        self._uncounted = 0
        self._is_wide = False

    def _add(self, piece: bytes) -> None:
        self._uncounted += len(piece)
        self._is_wide = self._is_wide or not piece.isascii()
        if b"\\" in piece:
            self._uncounted -= _LONGEST_ESCAPE * piece.count(b"\\u")
            self._is_wide = self._is_wide or bool(_WIDE_ESCAPE.search(piece))
        if self._is_wide:
            self._wide_bytes += self._uncounted
            self._uncounted = 0
