"""Cuts text into sentences, each with the white space after it. The parts join to the whole."""

import re
from collections.abc import Callable, Iterator
from itertools import pairwise

import sentencex

# The library's time grows with the square of a text's length, so it is shown one window at a time.
WINDOW = 4000  # characters

_LINE_OR_CELL = re.compile(r"[^\t\r\n\v\f\x1c-\x1e\x85\u2028\u2029]+")
_BREAKS = (re.compile(r"[;:,—]\s+|[；：，、]"), re.compile(r"\s+"))  # best first


def sentence_starts(text: str, language: str, fits: Callable[[str], bool]) -> list[int]:
    """No sentence crosses a line end or a tab, and one that does not fit is cut until it does."""
    starts = {0}
    for line in _LINE_OR_CELL.finditer(text):
        for start, end in pairwise([*_starts_in_line(text, line, language), line.end()]):
            starts.update(_starts_of_parts(text, start, end, fits))
        starts.add(line.end())
    return sorted(starts - {len(text)}) or [0]


def _starts_in_line(text: str, line: re.Match[str], language: str) -> Iterator[int]:
    start = line.start()
    yield start
    while start < line.end():
        end = min(start + WINDOW, line.end())
        found = sentencex.get_sentence_boundaries(language, text[start:end])
        # Only the starts are taken from the library, so that it cannot leave anything out.
        offsets = {sentence["start_index"] for sentence in found}
        starts = sorted(start + offset for offset in offsets if 0 < offset < end - start)
        yield from starts
        # The window's last sentence may go on, so the next window begins with it.
        start = starts[-1] if starts and end < line.end() else end


def _starts_of_parts(text: str, start: int, end: int, fits: Callable[[str], bool]) -> Iterator[int]:
    """Halves a sentence until the model can take each part."""
    if end - start <= WINDOW:
        sentence = text[start:end].strip()
        if len(sentence) <= 1 or fits(sentence):
            yield start
            return
    cut = _break_near_middle(text, start, end)
    yield from _starts_of_parts(text, start, cut, fits)
    yield from _starts_of_parts(text, cut, end, fits)


def _break_near_middle(text: str, start: int, end: int) -> int:
    middle = (start + end) // 2
    reach = min((end - start) // 4, WINDOW // 4)
    for pattern in _BREAKS:
        breaks = [match.end() for match in pattern.finditer(text, middle - reach, middle + reach)]
        if breaks:
            return min(breaks, key=lambda position: abs(position - middle))
    return middle
