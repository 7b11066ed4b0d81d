"""Which writing puts spaces between its words. The patterns are for the `regex` module."""

import re

UNSPACED_LETTER = r"[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
SPACED_LETTER = rf"(?:(?!{UNSPACED_LETTER})\w)"
# Flags are matched apart, since \X counts all the flags before each.
GRAPHEME = r"(?:\p{Regional_Indicator}++|\X)"

_UNSPACED_SENTENCES = ("zh", "ja", "yue", "zho", "jpn")


def base_language(code: str) -> str:
    return re.split("[-_]", code)[0]


def spaces_its_sentences(code: str) -> bool:
    return base_language(code) not in _UNSPACED_SENTENCES
