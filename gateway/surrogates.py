"""Lone surrogates: halves of an emoji, which a client leaves where it cuts a UTF-16 string.

They stay in its history, and neither a tokenizer nor UTF-8 can hold them. So each becomes U+FFFD.
"""

import re

from gateway.text import SURROGATE

# A pair and an escaped backslash are matched only to be stepped over.
_ESCAPES = re.compile(
    r"""\\(?:
        \\
      | u[dD][89abAB][0-9a-fA-F]{2} \\u[dD][c-fC-F][0-9a-fA-F]{2}
      | (?P<lone> u[dD][89a-fA-F][0-9a-fA-F]{2} )
    )""",
    re.VERBOSE,
)
_ANY_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


def surrogate_warning(place: str) -> str:
    return f"U+FFFD stands for each lone surrogate (half of a character) in {place}."


def mend_json(text: str) -> str:
    """For the text of a JSON value, where a surrogate is an escape."""
    if not _ANY_ESCAPED_SURROGATE.search(text):
        return text
    return _ESCAPES.sub(lambda escape: r"\ufffd" if escape["lone"] else escape[0], text)


def mend_text(text: str) -> str:
    """For text that was decoded with `surrogatepass`. Two halves in a row are joined."""
    if not SURROGATE.search(text):
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
