"""Words in the brackets of markup, as in `<no name given>`. They may be either, so they stay."""

import re
from collections.abc import Iterable

from gateway.errors import quoted
from gateway.translation.documents.segments import Mark, Opening, Segment

_WORD = r"[^\W\d_][\w'’-]*+"
_WORDS = rf"{_WORD} {_WORD}(?:,? {_WORD})*+[.!?]*+"  # and not {day, date}
_BRACKETED = re.compile(rf"<(?!v |lang ){_WORDS}>|\{{{_WORDS}\}}")  # not WebVTT's voices


def marks_in(segments: Iterable[Segment]) -> list[str]:
    """The sources of those that may be words. One that is closed later is surely a tag."""
    inlines = (inline for segment in segments for inline in segment.inlines)
    return [
        inline.source
        for inline in inlines
        if isinstance(inline, Mark) and not isinstance(inline, Opening)
    ]


def bracketed_warnings(markup: Iterable[str]) -> list[str]:
    found = list(filter(_BRACKETED.fullmatch, markup))
    if not found:
        return []
    return [
        f"Words in brackets were taken for markup, and left untranslated: {len(found)} time(s), "
        f"first {quoted(found[0])}."
    ]
