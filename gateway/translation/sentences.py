"""Cuts a document into sentences and the text between them. The parts join to the whole."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import sentencex

_LINE = re.compile(r"[^\r\n\v\f\x1c-\x1e\x85\u2028\u2029]+")
_LIST_MARKER = re.compile(r"[\s\ufeff]*(?:(?:[-*+>•]|#{1,6}|\d{1,3}[.)])\s+)*")
_BREAKS = (re.compile(r"[;:,—]\s+|[；：，、]"), re.compile(r"\s+"))  # best first


@dataclass(frozen=True)
class Document:
    sentences: list[str]
    gaps: list[str]  # before each sentence, and after the last


def split(text: str, language: str, fits: Callable[[str], bool]) -> Document:
    """A sentence never crosses a line end. What has no letter is left in the gaps."""
    sentences = []
    gaps = []
    done = 0
    for line in _LINE.finditer(text):
        for start, end in _sentence_ranges(text, line, language):
            for first, last in _parts_that_fit(text, start, end, fits):
                gaps.append(text[done:first])
                sentences.append(text[first:last])
                done = last
    return Document(sentences, [*gaps, text[done:]])


def _sentence_ranges(text: str, line: re.Match[str], language: str) -> Iterator[tuple[int, int]]:
    marker = _LIST_MARKER.match(text, line.start(), line.end())
    start = marker.end() if marker else line.start()
    found = sentencex.get_sentence_boundaries(language, text[start : line.end()])
    # Only the starts are taken from the library, so that it cannot leave anything out.
    starts = {min(start + sentence["start_index"], line.end()) for sentence in found}
    return pairwise(sorted({start, *starts, line.end()}))


def _parts_that_fit(
    text: str, start: int, end: int, fits: Callable[[str], bool]
) -> Iterator[tuple[int, int]]:
    """Trims a range, and halves it until the model can take each part."""
    part = text[start:end]
    if not any(character.isalpha() for character in part):
        return
    start += len(part) - len(part.lstrip())
    end -= len(part) - len(part.rstrip())
    if end - start == 1 or fits(text[start:end]):
        yield start, end
        return
    cut = _break_near_middle(text, start, end)
    yield from _parts_that_fit(text, start, cut, fits)
    yield from _parts_that_fit(text, cut, end, fits)


def _break_near_middle(text: str, start: int, end: int) -> int:
    middle = (start + end) // 2
    quarter = max((end - start) // 4, 1)
    for pattern in _BREAKS:
        breaks = [match.end() for match in pattern.finditer(text, start + quarter, end - quarter)]
        if breaks:
            return min(breaks, key=lambda position: abs(position - middle))
    return middle
