"""What JSON would cost to parse, which its length does not tell.

Parsing holds the GIL from start to end. A long string is quick, but the same bytes as `[[],[],...]`
take seconds and gigabytes.
"""

BYTES_FOR_A_VALUE = 32  # a string, a key, a fraction, an array or an object
WINDOW = 2**18


def structure_bytes(text: bytes) -> int:
    """The bytes outside its strings, less white space, and more for each value that allocates."""
    size = 0
    quotes = 0
    start = 0
    while start < len(text):
        window = text[start : start + WINDOW].replace(b"\\\\", b"").replace(b'\\"', b"")
        start += WINDOW
        if window.endswith(b"\\"):
            start += 1  # the byte that it escapes
        pieces = window.split(b'"')
        outside = b"".join(pieces[quotes % 2 :: 2]).translate(None, b" \t\r\n")
        quotes += len(pieces) - 1
        others = len(outside.translate(None, b"[{."))
        size += len(outside) + BYTES_FOR_A_VALUE * (len(outside) - others)
    return size + BYTES_FOR_A_VALUE * (quotes // 2)
