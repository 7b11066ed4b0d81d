"""Cuts a segment into the sentences that a model is given, and the gaps around them."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import regex

from gateway.translation.documents.segments import (
    Anchor,
    Closing,
    Inline,
    Kept,
    Opening,
    has_letters,
    merged,
)
from gateway.translation.groups import KeptGroup
from gateway.translation.sentences import sentence_starts

_WORD = "Xyz"  # what the splitter sees of a kept mark: a name, and no abbreviation
_BLANK = regex.compile(r"[\s\x1c-\x1f\ufeff\u200b]*")
_BLANK_AT_END = regex.compile(_BLANK.pattern, regex.REVERSE)
_PICTOGRAPH = regex.compile(r"[\p{So}\p{Co}\p{Extended_Pictographic}]|.\ufe0f")


class Part(NamedTuple):
    inlines: Sequence[Inline]
    is_sentence: bool = False  # then it has letters, and its pairs are whole
    lacks_space: bool = False  # it stands between two sentences that touch, as Chinese ones do


def split_segment(
    inlines: Sequence[Inline], language: str, fits: Callable[[str], bool]
) -> Iterator[Part]:
    """The parts join to the whole."""
    text = "".join(map(_as_seen, inlines))
    if not any(map(has_letters, inlines)):
        yield Part(inlines)
        return
    starts = sentence_starts(text, language, fits)
    for start, sentence in zip(starts, _cut_at(inlines, starts), strict=True):
        seam = text[start - 1 : start + 1] if start else ""
        if not seam.isascii() and not any(map(str.isspace, seam)):
            yield Part([], lacks_space=True)
        for stretch in _between_lone_marks(sentence):
            yield from trimmed(stretch)


def trimmed(inlines: Sequence[Inline]) -> Iterator[Part]:
    """Leaves outside what needs no place in the sentence: blanks, emoji, a pair around it all."""
    if not any(map(has_letters, inlines)):
        yield Part(inlines)
        return
    partners = _partners(inlines)
    rest = deque(merged(inlines))
    before: list[Inline] = []
    after: list[Inline] = []  # from the end
    while True:
        first = rest[0]
        last = rest[-1]
        if isinstance(first, str) and (blank := _blank(_BLANK, first)):
            before.append(blank)
            rest.popleft()
            rest.extendleft(merged([first[len(blank) :]]))
        elif isinstance(last, str) and (blank := _blank(_BLANK_AT_END, last)):
            after.append(blank)
            rest.pop()
            rest.extend(merged([last[: -len(blank)]]))
        elif _is_ornament(first):
            before.append(rest.popleft())
        elif _is_ornament(last):
            after.append(rest.pop())
        elif isinstance(first, Opening) and partners[first] is last:
            before.append(rest.popleft())
            after.append(rest.pop())
        else:
            break
    yield Part(before)
    yield Part(list(rest), is_sentence=True)
    yield Part(after[::-1])


def _blank(pattern: regex.Pattern[str], text: str) -> str:
    match = pattern.match(text)
    return match[0] if match else ""


def _is_ornament(inline: Inline) -> bool:
    if isinstance(inline, KeptGroup):
        return bool(_PICTOGRAPH.match(inline.source))
    return isinstance(inline, Anchor)


def _as_seen(inline: Inline) -> str:
    if isinstance(inline, str):
        return inline
    return _WORD if isinstance(inline, Kept) else ""


def _cut_at(inlines: Sequence[Inline], starts: Sequence[int]) -> list[list[Inline]]:
    cuts = deque(starts[1:])
    sentences: list[list[Inline]] = [[]]
    position = 0
    for inline in inlines:
        end = position + len(_as_seen(inline))
        done = 0
        while cuts and cuts[0] < end:
            offset = cuts.popleft() - position
            if isinstance(inline, str):
                sentences[-1].append(inline[done:offset])
                done = offset
            sentences.append([])
        sentences[-1].append(inline[done:] if isinstance(inline, str) else inline)
        position = end

    for sentence, following in pairwise(sentences):
        start = _start_of_last_openings(sentence)
        if any(map(has_letters, following)):
            following[:0] = sentence[start:]
            del sentence[start:]
    return [merged(sentence) for sentence in sentences]


def _start_of_last_openings(sentence: Sequence[Inline]) -> int:
    """A pair that opens after a sentence's last word belongs to the next sentence."""
    start = len(sentence)
    closed = 0
    for index in reversed(range(len(sentence))):
        inline = sentence[index]
        if isinstance(inline, Closing):
            closed += 1
        elif isinstance(inline, Opening) and closed:
            closed -= 1
        elif isinstance(inline, Opening):
            start = index
        elif _as_seen(inline).strip(" "):
            break
    return start


def _between_lone_marks(sentence: Sequence[Inline]) -> Iterator[list[Inline]]:
    """Half of a pair cannot move, so the text on each side of it is translated by itself."""
    partners = _partners(sentence)
    stretch: list[Inline] = []
    for inline in sentence:
        if isinstance(inline, Opening | Closing) and inline not in partners:
            yield stretch
            yield [inline]
            stretch = []
        else:
            stretch.append(inline)
    yield stretch


def _partners(inlines: Sequence[Inline]) -> dict[Inline, Inline]:
    partners: dict[Inline, Inline] = {}
    openings = []
    for inline in inlines:
        if isinstance(inline, Opening):
            openings.append(inline)
        elif isinstance(inline, Closing) and openings:
            opening = openings.pop()
            partners[opening] = inline
            partners[inline] = opening
    return partners
