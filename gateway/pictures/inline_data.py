"""The bytes of a picture that a request carries, as a data URL or as bare base64."""

import binascii
import re

from gateway.data_encodings import percent_decoded
from gateway.pictures.fault import BAD_BASE64, NO_DATA, NOT_INLINE, Fault, PictureError, over_limit

# Some clients put their own prefix before a value that has one.
_DATA_URL = re.compile(r"\s*(?:data:(?P<media_type>[^,]*+),){1,8}", re.IGNORECASE)
# In a URL, a path or a file id. A JPEG's base64 begins with a slash too.
_LOCATION = re.compile(r"[.:\\]|\A(file[-_]|~|/(?!9j/))")
_LONGEST_LOCATION = 2048
_FROM_URL_SAFE = bytes.maketrans(b"-_", b"+/")
_IGNORED = b" \t\r\n"

# How each format's files begin in base64. WebP shares its first letters with WAV.
_PICTURE_START = re.compile(r"\s*(iVBORw0KGg|[/_]9j[/_]|R0lGOD|UklGR.{6}XRUJQ)")


def looks_like_picture(data: str, media_type: str = "") -> bool:
    """For a file of any kind. Its start or its label decides."""
    start = 0
    if url := _DATA_URL.match(data):
        start = url.end()
        media_type = url["media_type"]
    return media_type.lower().startswith("image/") or bool(_PICTURE_START.match(data, start))


def file_in(data: str, max_size: int) -> bytes:
    if not data:
        raise PictureError(NO_DATA)
    url = _DATA_URL.match(data)
    if url is None:
        if _LOCATION.search(data[:_LONGEST_LOCATION]):
            raise PictureError(NOT_INLINE)
        return _from_base64(data.encode(errors="replace"), max_size)
    content = data[url.end() :]
    file = percent_decoded(content.encode(errors="replace"))
    if url["media_type"].lower().endswith("base64") or _PICTURE_START.match(content):
        return _from_base64(file, max_size)
    if len(file) > max_size:
        raise PictureError(_too_large(len(file), max_size))
    return file


def _from_base64(text: bytes, max_size: int) -> bytes:
    letters = text.translate(_FROM_URL_SAFE, _IGNORED).rstrip(b"=")
    size = len(letters) * 3 // 4
    if size > max_size:
        raise PictureError(_too_large(size, max_size))
    try:
        return binascii.a2b_base64(letters + b"=" * (-len(letters) % 4), strict_mode=True)
    except binascii.Error:
        raise PictureError(BAD_BASE64) from None


def _too_large(size: int, limit: int) -> Fault:
    return over_limit(limit, "bytes", "--max-picture-size", f"It has {size}; send a smaller file")
