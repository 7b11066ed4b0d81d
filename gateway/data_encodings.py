"""Base64 and percent-encoding, decoded in windows, so that other threads run in between."""

import base64
from urllib.parse import unquote_to_bytes

WINDOW = 2**16  # whole groups of base64


def from_base64(text: str) -> bytes:
    """It may be wrapped, as by the base64 command. Raises ValueError."""
    windows = (text[start : start + WINDOW] for start in range(0, len(text), WINDOW))
    letters = b"".join(each.encode("ascii").translate(None, b" \t\r\n\v\f") for each in windows)
    if b"=" in letters[: -len("==")]:
        raise ValueError("padding before the end")
    starts = range(0, len(letters), WINDOW)
    return b"".join(base64.b64decode(letters[at : at + WINDOW], validate=True) for at in starts)


def percent_decoded(encoded: bytes) -> bytes:
    pieces = []
    start = 0
    while start < len(encoded):
        end = start + WINDOW
        if (cut_escape := encoded.find(b"%", end - 2, end)) >= 0:
            end = cut_escape
        pieces.append(unquote_to_bytes(encoded[start:end]))
        start = end
    return b"".join(pieces)
