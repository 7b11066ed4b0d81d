"""The width at which a text was wrapped, if it was: where would the next word not have fitted?"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from gateway.translation.documents.text import wording
from gateway.translation.documents.text.layout import Line

_NARROWEST = 24  # under this, the lines of a list are as even as wrapped ones
_USUAL_WIDTHS = range(50, 81)
_RAGGED = 0.85  # of the width: where people and `fmt` may end a line


@dataclass(frozen=True)
class Margin:
    width: int
    is_exact: bool  # a program filled each line
    is_flowed: bool  # as from `fold -s` and format=flowed: a space ends each wrapped line

    def is_full(self, line: Line, following: Line) -> bool:
        if self.is_exact:
            return reach(line, following) >= self.width
        return self.is_nearly_full(line, following)

    def is_nearly_full(self, line: Line, following: Line) -> bool:
        return reach(line, following) >= _RAGGED * self.width


def reach(line: Line, following: Line) -> int:
    """The line's width with the next word on it."""
    return line.width + wording.first_word_columns(following.marker + following.text)


def widest(lines: Sequence[Line]) -> int:
    """A long address stands out over the margin, and does not count."""
    breakable = [line for line in lines if wording.word_count(line.text) > 1]
    return max(line.width for line in breakable or lines)


def margin_of(pairs: Sequence[tuple[Line, Line]]) -> Margin | None:
    """`pairs` are the lines that follow each other, and that the layout lets be joined."""
    pairs = [(line, after) for line, after in pairs if not after.marker]
    unfinished = [(line, after) for line, after in pairs if not wording.ends_sentence(line.text)]
    running = [(line, after) for line, after in unfinished if _runs_on(line, after)]
    if len(running) < 2:
        return None
    lines = {line.start: line for pair in pairs for line in pair}.values()
    all_widths = sorted(line.width for line in lines if wording.word_count(line.text) > 2)
    widths = sorted(line.width for line, _ in running)
    reaches = sorted(reach(*pair) for pair in running)

    def filled(width: int) -> int:
        return bisect_right(widths, width) - bisect_left(reaches, width)

    def wider(width: float) -> int:
        return len(all_widths) - bisect_right(all_widths, width)

    width = max(sorted({*widths, *all_widths}), key=lambda each: filled(each) - 2 * wider(each))
    nearly_filled = len(reaches) - bisect_left(reaches, _RAGGED * width)
    is_exact = filled(width) >= 0.95 * len(running)
    if width < _NARROWEST or nearly_filled < 0.7 * len(running):
        return None
    if wider(width / _RAGGED) > 0.1 * len(running):
        return None
    # Verse and headlines may be even too, but most start with a capital.
    if 4 * nearly_filled < sum(reach(*pair) >= width for pair in unfinished):
        return None
    stops = sum(wording.ends_sentence(x.text) or wording.has_two_sentences(x.text) for x in lines)
    if 20 * stops < len(lines) and not (is_exact and width in _USUAL_WIDTHS and len(running) > 3):
        return None
    spaced = sum(line.trailing_space == " " for line, _ in running)
    return Margin(width, is_exact, is_flowed=spaced >= 0.9 * len(running))


def snug_margin(block: Sequence[Line]) -> Margin | None:
    """For a paragraph that is too short to measure: not one of its lines had room for more."""
    width = widest(block)
    last = block[-1]
    if any(reach(*pair) <= width for pair in pairwise(block)):
        return None
    if wording.starts_small(block[0].text) or any(line.marker for line in block[1:]):
        return None
    is_wide = width in _USUAL_WIDTHS
    runs_on = len(block) > 2 and any(wording.starts_small(line.text) for line in block)
    if wording.ends_sentence(last.text):
        is_wrapped = is_wide or (runs_on and not wording.is_greeting(block[0].text))
    else:
        ends_title = wording.is_title(block[0].text) and wording.word_count(last.text) < 3
        is_wrapped = is_wide and (runs_on or ends_title)
    return Margin(width, is_exact=True, is_flowed=False) if is_wrapped else None


def _runs_on(line: Line, following: Line) -> bool:
    if wording.has_no_case(line.text) and wording.has_no_case(following.text):
        return True
    return wording.starts_small(following.text) or wording.leads_on(line.text)
