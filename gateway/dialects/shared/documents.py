"""The text of a file that a request carries."""

import codecs
import re

import regex

from gateway.data_encodings import from_base64, percent_decoded
from gateway.text import is_long

DATA_URL = re.compile(r"data:(?P<media_type>[^,]*),")
# Not video, since TypeScript files are often labelled video/mp2t.
NEVER_TEXT = re.compile(r"application/pdf|audio/|image/(?!svg)")
BINARY_CONTROLS = regex.compile(r"[\x00-\x08\x0e-\x1a]")


def text_in_file(data: str, media_type: str = "") -> str | None:
    """`data` is a data URL or bare base64. Returns None unless it holds plain text.

    Mostly the bytes decide, since clients label source code with all kinds of media types.
    """
    is_base64 = True
    if url := DATA_URL.match(data):
        data = data[url.end() :]
        media_type = url["media_type"]
        is_base64 = media_type.endswith(";base64")
    if not data or NEVER_TEXT.match(media_type):
        return None
    try:
        text = _decoded(from_base64(data) if is_base64 else percent_decoded(data.encode()))
    except ValueError:
        return None
    if text.startswith("%PDF") or BINARY_CONTROLS.search(text, concurrent=is_long(text)):
        return None
    return text


def _decoded(raw: bytes) -> str:
    is_utf16 = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return raw.decode("utf-16" if is_utf16 else "utf-8-sig")
