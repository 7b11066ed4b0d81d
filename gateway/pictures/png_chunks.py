"""A PNG file without its metadata.

Pillow refuses a file for a comment with a wrong checksum, or for an editor's history or a colour
profile of over a megabyte. Viewers show such a file.
"""

import struct

SIGNATURE = b"\x89PNG\r\n\x1a\n"
# The optional chunks that change what is seen: transparency, frames and orientation.
_VISIBLE = (b"tRNS", b"acTL", b"fcTL", b"fdAT", b"eXIf")
_HEADER = struct.Struct(">I4s")
_CHECKSUM_BYTES = 4


def without_metadata(file: bytes) -> bytes:
    kept = bytearray(SIGNATURE)
    start = len(SIGNATURE)
    while start + _HEADER.size <= len(file):
        length, kind = _HEADER.unpack_from(file, start)
        end = start + _HEADER.size + length + _CHECKSUM_BYTES
        is_critical = kind[:1].isupper()
        if is_critical or kind in _VISIBLE:
            kept += file[start:end]
        start = end
    return bytes(kept)
