"""Finds what stands in prose and is no prose: addresses, paths, code, placeholders and emoji.

Every pattern takes linear time: none looks far ahead from more than one start.
"""

from collections.abc import Iterator
from functools import cache

import regex

from gateway.translation.documents.segments import Inline, Kept, merged
from gateway.translation.spacing import GRAPHEME, UNSPACED_LETTER

# These scripts put no space between a name and the next word, or, in Korean, its particle.
_TOUCHING = UNSPACED_LETTER[1:-1] + r"\p{Hangul}"
_LETTER = rf"[^\W{_TOUCHING}]"  # or a digit, or an underscore
_WORD_START = rf"(?<!{_LETTER})"
_WORD_END = rf"(?!{_LETTER})"
_NAME = rf"(?:{_LETTER}|[@%+~.-])"
_NAME_START = rf"(?<!{_NAME}|[/\\])"
_PLAIN_NAME = rf"(?:{_LETTER}|-)"
_IN_WINDOWS_PATH = rf"(?:{_LETTER}|[$.-])"

_SCHEME = r"(?:[a-zA-Z][a-zA-Z0-9+]{1,15}://|www\.|mailto:)"
_WIDE_PUNCTUATION = r"\u3000-\u303f\uff00-\uffef"
_NOT_IN_URL = rf"\s<>\"“”„«»—…`\[\](){{}}{_WIDE_PUNCTUATION}"
# Brackets belong to an address only in pairs, and punctuation only inside it.
_IN_BRACKETS = rf"\([^{_NOT_IN_URL}]*+\)|\[[^{_NOT_IN_URL}]*+\]|\{{++[^{_NOT_IN_URL}]*+\}}++"
_URL_END = r"(?<![.,;:!?'’*])"
# Chinese is part of an address where it begins a part of it. No word begins with を.
_TOUCHING_PART = rf"(?<=[/=#])(?!を)[{_TOUCHING}]++(?:[_.-]?[{_TOUCHING}]++)*+"
_URL_REST = rf"(?:[^{_NOT_IN_URL}{_TOUCHING}]|{_TOUCHING_PART}|{_IN_BRACKETS})+{_URL_END}"
_SPACED_PATH = (
    rf"(?>(?:[^{_NOT_IN_URL}]|{_IN_BRACKETS})+{_URL_END})(?![{_WIDE_PUNCTUATION}])"
    r"(?<![A-Za-z0-9)]\p{Hangul}+)"  # a particle
)

_CONVERSION = (
    r"%(?:\d++\$|\([\w.-]++\)|<\w++>)?[-+#0']?(?:\d++|\*)?(?:\.(?:\d++|\*))?"
    r"(?:hh?|ll?|[zjtL])?[sdifFeEgGxXoucpr@]"
)

_PATTERNS = (
    # code spans; a backtick within a word is an apostrophe
    rf"(?<!`)(?!(?<={_LETTER})`{_LETTER})"
    r"(?P<ticks>`{1,3})(?!`)[^\n]{1,500}?(?<!`)(?P=ticks)(?!`)",
    # addresses; one that is set apart by spaces may have any script in its path
    rf"(?<!\S){_SCHEME}[A-Za-z0-9.:-]++/{_SPACED_PATH}",
    rf"{_WORD_START}{_SCHEME}{_URL_REST}",
    rf"{_NAME_START}(?:[oO]')?(?:{_LETTER}|[.+%-])++@{_PLAIN_NAME}++(?:\.{_PLAIN_NAME}++)++",
    rf"{_NAME_START}(?:[A-Za-z0-9-]++\.)++[a-z]{{2,}}+(?::\d++)?/(?:{_URL_REST})?",
    rf"{_NAME_START}(?:\d{{1,3}}(?:\.\d{{1,3}}){{3}}(?::\d++)?|localhost:\d++)(?:/{_URL_REST})?",
    # paths, but not 5 €/h, $5 /month or w/
    rf"{_WORD_START}(?:[A-Za-z]:|%\w++%|\\)\\(?:[\w$.-]++(?: [\w$.()-]++){{0,2}}\\)*+"
    rf"{_IN_WINDOWS_PATH}*(?<![.-])",
    rf"{_NAME_START}(?<![<)\]])(?!(?<=\p{{Sc}} ?|\d )/\w++(?![/.]\w))"
    rf"(?:~|\.\.?|\$[A-Z_]++|[A-Z]:)?/(?!\d++\b[^/])(?:{_LETTER}|\.)(?:{_URL_REST})?",
    rf"{_NAME_START}(?!w/ )(?:{_NAME}++[/\\])++"
    rf"(?:{_NAME}*\.[a-z][a-z0-9]{{0,7}}{_WORD_END}|(?<=[ -~]{{2}})(?=[\s,;:)]|\.?$))",
    rf"{_NAME_START}(?:src|lib|bin|usr|etc|docs|tests|scripts)/{_URL_REST}",
    rf"{_WORD_START}(?:tel|urn|doi|data):(?=[\w+]){_URL_REST}",
    # UUIDs and hashes
    rf"{_WORD_START}[0-9a-fA-F]{{8}}(?:-[0-9a-fA-F]{{4}}){{4}}[0-9a-fA-F]{{8}}{_WORD_END}",
    rf"{_WORD_START}(?=[a-f]{{0,16}}\d)(?=\d{{0,16}}[a-f])[0-9a-f]{{7,128}}+{_WORD_END}",
    # a file's, a host's or a module's name
    rf"{_NAME_START}(?=[\w-]{{2}}|\.)[A-Za-z0-9_-]*+\.(?:[A-Za-z0-9_-]++\.(?={_LETTER}))*+"
    rf"[a-z][a-z0-9_]++{_WORD_END}(?:\(\))?",
    rf"{_NAME_START}{_PLAIN_NAME}++\.(?:md|[a-z][a-z0-9]{{2,3}}|[A-Z]{{3,4}}|(?<=\w{{3}}\.)[ch])"
    + _WORD_END,
    # placeholders; after a number, % is most likely a percentage
    r"\{\{\{?[^{}\n]{1,200}+\}\}\}?|\{%[^\n{}]{1,200}?%\}|<%[^\n<]{1,200}?%>",
    r"[$%#]?\{(?:[^{}\s]|(?<=[,:]) ){0,80}+(?:\{\w*+\}[^{}\s]{0,8})?\}",
    rf"(?<!\d)(?!(?<=\d\s)%d['’]){_CONVERSION}(?![a-zA-Z]{{2}})",
    rf"{_WORD_START}(?:%[A-Za-z_]\w*+%|%\d++|\$[A-Za-z_]{_LETTER}++\$?|\$t\([^()\n]{{1,200}}+\))",
    r"(?<!\d\s?)%[sd]",
    # names in a program, but not Lehrer_innen; options and handles
    rf"{_WORD_START}(?={_LETTER}*?[A-Za-z0-9]_++(?!innen\b)[A-Za-z0-9]|__[a-z]++__)"
    rf"{_LETTER}++(?:\(\))?",
    rf"{_WORD_START}[A-Za-z][A-Za-z0-9]*+\(\)",
    rf"(?<![^\s(\[\"'“{_TOUCHING}{_WIDE_PUNCTUATION}])"
    rf"(?:--[a-z]{_PLAIN_NAME}*+(?:=(?:{_LETTER}|[./-])*{_LETTER})?|[@#][A-Za-z]{_PLAIN_NAME}*+)",
    # emoji, with their modifiers
    r"(?:(?=\p{Emoji_Presentation}|\p{Regional_Indicator}|[\U0001f000-\U0001faff\u2600-\u27bf]"
    rf"|.[\ufe0f\u20e3]){GRAPHEME})++",
    rf"(?<![^\s({_TOUCHING}]):[a-z][a-z0-9_+-]{{1,40}}+:{_WORD_END}",
)


@cache
def _protected() -> regex.Pattern[str]:
    """It is slow to compile, and a server that never translates need not wait for that."""
    return regex.compile("|".join(f"(?:{pattern})" for pattern in _PATTERNS))


def protected_spans(text: str) -> Iterator[tuple[int, int]]:
    return (match.span() for match in _protected().finditer(text))


def protect(text: str) -> list[Inline]:
    """For a format that must not escape them. The translation protects them in any text."""
    inlines: list[Inline] = []
    done = 0
    for start, end in protected_spans(text):
        inlines += [text[done:start], Kept(text[start:end])]
        done = end
    return merged([*inlines, text[done:]])
