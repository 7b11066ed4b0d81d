"""Joins two lines of a paragraph: with a space, with none, or by mending a hyphenated word."""

import re
from functools import cached_property

from gateway.translation.documents.wrapping import UNSPACED

_WORD = re.compile(r"\w++(?:-\w++)*+")
_BROKEN = re.compile(r"(?<![\w-])(\w++)-[ ]?(?:\r\n?|\n)[\s>]*+(\w++)")
_WIDE_PUNCTUATION = re.compile("[\u3000-\u303f\uff01-\uff60]")
_SPACED_LATIN = re.compile(rf"{UNSPACED.pattern} | {UNSPACED.pattern}")
_SUSPENDED = re.compile("and|or|und|oder|bzw|sowie|en|of|och|og")  # as in "pre- and post-war"
_ENDING = re.compile(
    r"\w{0,3}(?:[ts]ions?|ments?|ities|ity|ness|ences?|ances?|tures?|[ia]bles?|ously|ung(?:en)?)"
    r"|ings?|ed|ly|ers?|tives?|lich\w*|keit|heit|schaft|[gtn]en"
)


class Spelling:
    """There is no dictionary, so the document's own words tell `trans-lation` from `well-known`."""

    def __init__(self, source: str) -> None:
        self._source = source

    @cached_property
    def _words(self) -> set[str]:
        return set(_WORD.findall(self._source.lower()))

    @cached_property
    def _is_hyphenated(self) -> bool:
        parts = _BROKEN.findall(self._source.lower())
        whole = sum(head + tail in self._words for head, tail in parts)
        compound = sum(f"{head}-{tail}" in self._words for head, tail in parts)
        return whole > compound and 4 * whole >= len(parts)

    def before(self, line: str, following: str) -> str:
        """The line as it must be for the following one to be appended."""
        edges = line[-1] + following[0]
        if _WIDE_PUNCTUATION.search(edges) or len(UNSPACED.findall(edges)) == 2:
            return line
        if UNSPACED.search(edges) and not _SPACED_LATIN.search(line + following):
            return line
        if line.endswith("\xad"):
            return line[:-1]
        head = re.search(r"(\S*\w)[-‐]$", line[-60:])
        tail = _WORD.match(following)
        if not head or not tail or _SUSPENDED.fullmatch(tail[0]):
            return line + " "
        return line[:-1] if self._is_one_word(head[1].lstrip("(\"'"), tail[0]) else line

    def _is_one_word(self, head: str, tail: str) -> bool:
        if not (head + tail).isalpha() or head.isupper() != tail[0].isupper():
            return False
        if f"{head}-{tail}".lower() in self._words:
            return False
        if (head + tail).lower() in self._words or _ENDING.fullmatch(tail):
            return True
        return self._is_hyphenated and not {head.lower(), tail} <= self._whole_words

    @cached_property
    def _whole_words(self) -> set[str]:
        return set(_WORD.findall(_BROKEN.sub("", self._source.lower())))
