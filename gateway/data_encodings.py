"""Base64 and percent-encoding, decoded without an object for each escape or each line of a file."""

import base64
from urllib.parse import unquote_to_bytes

WINDOW = 2**16


def from_base64(text: str) -> bytes:
    """It may be wrapped, as by the base64 command. Raises ValueError."""
    letters = text.encode("ascii").translate(None, b" \t\r\n\v\f")
    return base64.b64decode(letters, validate=True)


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
