"""Lone surrogates: halves of an emoji, which a client leaves where it cuts a UTF-16 string.

They stay in its history, and neither a tokenizer nor UTF-8 can hold them. So each becomes U+FFFD.
"""

import regex

from gateway.text import is_long

# A pair and an escaped backslash are matched only to be stepped over.
_LONE = r"""\\(?:
        \\ (*SKIP)(*FAIL)
      | u[dD][89abAB][0-9a-fA-F]{2} \\u[dD][c-fC-F][0-9a-fA-F]{2} (*SKIP)(*FAIL)
      | u[dD][89a-fA-F][0-9a-fA-F]{2}
    )"""
_LONE_ESCAPE = regex.compile(_LONE, regex.VERBOSE)
_LONE_ESCAPE_IN_BYTES = regex.compile(_LONE.encode(), regex.VERBOSE)


def surrogate_warning(place: str) -> str:
    return f"U+FFFD stands for each lone surrogate (half of a character) in {place}."


def mend_json(text: str) -> str:
    """For the text of a JSON value, where a surrogate is an escape."""
    return _LONE_ESCAPE.sub(lambda _: r"\ufffd", text, concurrent=is_long(text))


def mend_json_bytes(utf8: bytes) -> bytes:
    return _LONE_ESCAPE_IN_BYTES.sub(lambda _: rb"\ufffd", utf8, concurrent=is_long(utf8))


def mend_text(text: str) -> str:
    """For text that was decoded with `surrogatepass`. Two halves in a row are joined."""
    try:
        text.encode()  # much quicker than a search
    except UnicodeEncodeError:
        return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
    return text
