"""Cuts a document into sentences and the text between them. The parts join to the whole."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import sentencex

_LINE = re.compile(r"[^\r\n\v\f\x1c-\x1e\x85\u2028\u2029]+")
_LIST_MARK = re.compile(r"[\s\ufeff]*(?:(?:[-*+>•]|#{1,6}|\d{1,3}[.)])\s+)*")
_CUTS = (re.compile(r"[;:,—]\s+|[；：，、]"), re.compile(r"\s+"))  # best first


@dataclass(frozen=True)
class Document:
    sentences: list[str]
    gaps: list[str]  # before each sentence, and after the last


def split(text: str, language: str, fits: Callable[[str], bool]) -> Document:
    """A sentence never crosses a line end. What has no letter is left in the gaps."""
    sentences, gaps, done = [], [], 0
    for line in _LINE.finditer(text):
        for start, end in _sentences(text, line, language):
            for first, last in _fitting(text, start, end, fits):
                gaps.append(text[done:first])
                sentences.append(text[first:last])
                done = last
    return Document(sentences, [*gaps, text[done:]])


def _sentences(text: str, line: re.Match[str], language: str) -> Iterator[tuple[int, int]]:
    mark = _LIST_MARK.match(text, line.start(), line.end())
    start = mark.end() if mark else line.start()
    found = sentencex.get_sentence_boundaries(language, text[start : line.end()])
    # Only the starts are taken from the library, so that it cannot leave anything out.
    cuts = sorted({start, line.end(), *(min(start + s["start_index"], line.end()) for s in found)})
    return pairwise(cuts)


def _fitting(
    text: str, start: int, end: int, fits: Callable[[str], bool]
) -> Iterator[tuple[int, int]]:
    """Trims a range, and halves it until the model can take each part."""
    part = text[start:end]
    if not any(character.isalpha() for character in part):
        return
    start, end = end - len(part.lstrip()), start + len(part.rstrip())
    if end - start == 1 or fits(text[start:end]):
        yield start, end
        return
    middle, quarter = (start + end) // 2, max((end - start) // 4, 1)
    for pattern in _CUTS:
        if cuts := [cut.end() for cut in pattern.finditer(text, start + quarter, end - quarter)]:
            middle = min(cuts, key=lambda cut: abs(cut - (start + end) // 2))
            break
    yield from _fitting(text, start, middle, fits)
    yield from _fitting(text, middle, end, fits)
