"""Runs of text and marks that act as one mark while their sentence is translated."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gateway.translation.documents.segments import (
    Anchor,
    Closing,
    Inline,
    Kept,
    Opening,
    has_letters,
    merged,
    source_of,
)

_DIGITS = re.compile(r"\d*")
_JOINER = re.compile(r"[\d/\\|:.=+*_-]*")


@dataclass(frozen=True, eq=False, slots=True)
class KeptGroup(Kept):
    inlines: Sequence[Inline]  # what comes back in its place


@dataclass(frozen=True, eq=False, slots=True)
class AnchorGroup(Anchor):
    inlines: Sequence[Inline]


def grouped(inlines: Sequence[Inline]) -> list[Inline]:
    """The fewer marks a sentence has, the better it is translated. Its pairs must be whole."""
    return _with_neighbours_joined(_with_wordless_pairs_joined(inlines))


def ungrouped(inlines: Iterable[Inline]) -> list[Inline]:
    result: list[Inline] = []
    for inline in inlines:
        if isinstance(inline, KeptGroup | AnchorGroup):
            result += ungrouped(inline.inlines)
        else:
            result.append(inline)
    return merged(result)


def _with_wordless_pairs_joined(inlines: Sequence[Inline]) -> list[Inline]:
    """Such as a link whose text is a code span."""
    ends: dict[int, int] = {}
    openings: list[int] = []
    last_word = -1
    for index, inline in enumerate(inlines):
        if isinstance(inline, Opening):
            openings.append(index)
        elif isinstance(inline, Closing):
            start = openings.pop()
            if start > last_word:
                ends[start] = index + 1
        elif has_letters(inline):
            last_word = index

    result: list[Inline] = []
    index = 0
    while index < len(inlines):
        end = ends.get(index, index + 1)
        result.append(_group(inlines[index:end]) if index in ends else inlines[index])
        index = end
    return result


def _group(inlines: Sequence[Inline]) -> Inline:
    if any(isinstance(inline, Kept | str) for inline in inlines):
        return KeptGroup(source_of(inlines), inlines)
    return AnchorGroup(source_of(inlines), inlines)


def _with_neighbours_joined(inlines: Sequence[Inline]) -> list[Inline]:
    """Such as `{hour}:{minute}`. Digits after a mark would be read as part of its stand-in."""
    result: list[Inline] = []
    run: list[Inline] = []
    for inline, following in zip(inlines, [*inlines[1:], None], strict=True):
        joins = (
            isinstance(inline, str) and isinstance(following, Kept) and _JOINER.fullmatch(inline)
        )
        if isinstance(inline, Kept) or (run and joins):
            run.append(inline)
            continue
        if run and isinstance(inline, str):
            digits = _DIGITS.match(inline)
            assert digits
            run.append(digits[0])
            inline = inline[digits.end() :]
        result += [*_as_one(run), inline]
        run = []
    return merged([*result, *_as_one(run)])


def _as_one(run: list[Inline]) -> list[Inline]:
    run = merged(run)
    return [_group(run)] if len(run) > 1 else run
