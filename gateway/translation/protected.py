"""Finds what stands in prose and is no prose: addresses, paths, code, placeholders and emoji.

Every pattern takes linear time: none looks far ahead from more than one start.
"""

from collections.abc import Iterator

import regex

from gateway.translation.documents.segments import Inline, Kept, merged

_WORD_START = r"(?<![A-Za-z0-9_])"
_NOT_IN_URL = r"\s<>\"“”„«»`\[\](){}\u3000-\u303f\uff00-\uffef"
# Brackets belong to an address only in pairs, and punctuation only inside it.
_IN_BRACKETS = rf"\([^{_NOT_IN_URL}]*+\)|\[[^{_NOT_IN_URL}]*+\]|\{{++[^{_NOT_IN_URL}]*+\}}++"
_URL_REST = rf"(?:[^{_NOT_IN_URL}]|{_IN_BRACKETS})+(?<![.,;:!?'’*])"
_NAME = r"[A-Za-z0-9_@%+~.-]"
_NAME_START = r"(?<![\w@%+~./\\-])"
_NO_FINAL_DOT = r"(?<![.-])"

_PATTERNS = (
    # code spans
    r"(?<!`)(?P<ticks>`{1,3})(?!`)[^\n]{1,500}?(?<!`)(?P=ticks)(?!`)",
    # addresses
    rf"{_WORD_START}(?:[a-zA-Z][a-zA-Z0-9+]{{1,15}}://|www\.|mailto:){_URL_REST}",
    rf"{_NAME_START}[\w.+%-]++@[\w-]++(?:\.[\w-]++)++",
    rf"{_NAME_START}(?:[A-Za-z0-9-]++\.)++[a-z]{{2,}}+(?::\d++)?/(?:{_URL_REST})?",
    rf"{_NAME_START}(?:\d{{1,3}}(?:\.\d{{1,3}}){{3}}(?::\d++)?|localhost:\d++)(?:/{_URL_REST})?",
    # paths
    rf"{_WORD_START}(?:[A-Za-z]:|%\w++%|\\)\\(?:[\w$.-]++(?: [\w$.()-]++){{0,2}}\\)*+[\w$.-]*"
    + _NO_FINAL_DOT,
    rf"{_NAME_START}(?<![<)\]])(?:~|\.\.?|\$[A-Z_]++)?/(?!\d++\b[^/])[\w.](?:{_URL_REST})?",
    rf"{_NAME_START}(?:{_NAME}++[/\\])++(?:{_NAME}*\.[a-z][a-z0-9]{{0,7}}\b|(?=[\s,;:)]|\.?$))",
    # a file's, a host's or a module's name
    rf"{_NAME_START}(?=[\w-]{{2}}|\.)[A-Za-z0-9_-]*+\.(?:[A-Za-z0-9_-]++\.(?=\w))*+"
    r"[a-z][a-z0-9_]++\b(?:\(\))?",
    # placeholders
    r"\{\{\{?[^{}\n]{1,200}+\}\}\}?|\{%[^\n{}]{1,200}?%\}|<%[^\n<]{1,200}?%>",
    r"[$%#]?\{(?:[^{}\s]|(?<=[,:]) ){0,80}+(?:\{\w*+\}[^{}\s]{0,8})?\}",
    r"(?<!\d)%(?:\d++\$|\([\w.-]++\)|<\w++>)?[-+#0']?(?:\d++|\*)?(?:\.(?:\d++|\*))?"
    r"(?:hh?|ll?|[zjtL])?[sdifFeEgGxXoucpr@](?![a-zA-Z]{2})",
    rf"{_WORD_START}(?:%[A-Za-z_]\w*+%|%\d++|\$[A-Za-z_]\w++\$?|\$t\([^()\n]{{1,200}}+\))",
    # names in a program, options and handles
    rf"{_WORD_START}(?=[A-Za-z0-9_]*?[A-Za-z0-9]_++[A-Za-z0-9]|__[a-z]++__)[A-Za-z0-9_]++(?:\(\))?",
    rf"{_WORD_START}[A-Za-z][A-Za-z0-9]*+\(\)",
    r"(?<![^\s(\[\"'“])(?:--[a-z][\w-]*+(?:=[\w./-]*\w)?|[@#][A-Za-z][\w-]*+)",
    # emoji, with their modifiers
    r"(?:(?=\p{Emoji_Presentation}|\p{Regional_Indicator}|[\U0001f000-\U0001faff\u2600-\u27bf]"
    r"|.[\ufe0f\u20e3])\X)++",
    r"(?<![^\s(]):[a-z][a-z0-9_+-]{1,40}+:(?!\w)",
)
_PROTECTED = regex.compile("|".join(f"(?:{pattern})" for pattern in _PATTERNS))


def protected_spans(text: str) -> Iterator[tuple[int, int]]:
    return (match.span() for match in _PROTECTED.finditer(text))


def protect(text: str) -> list[Inline]:
    """For a format that must not escape them. The translation protects them in any text."""
    inlines: list[Inline] = []
    done = 0
    for start, end in protected_spans(text):
        inlines += [text[done:start], Kept(text[start:end])]
        done = end
    return merged([*inlines, text[done:]])
