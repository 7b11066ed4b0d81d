"""Line breaks of the source and non-breaking spaces. The model sees plain spaces in their place.

Each goes back onto a space of the translation: by the same word if that is still there, and else
about as far into the text as it was.
"""

import re
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

_NEARBY = 8  # spaces to either side that are searched for the same word
_WORD = 24  # characters of a word that are compared


@dataclass(frozen=True, slots=True)
class Gap:
    offset: int  # of its space in the text
    source: str
    is_visible: bool  # to a reader of the page, unlike a line break


def place(gaps: Sequence[Gap], original: str, translation: str) -> tuple[dict[int, str], str]:
    """What to write for the spaces at some offsets, and the visible gaps that found no space."""
    spaces = [space.start() for space in re.finditer(" ", translation)]
    placed: dict[int, str] = {}
    left_over = ""
    for gap in sorted(gaps, key=lambda gap: not gap.is_visible):
        expected = gap.offset * len(translation) / len(original)
        middle = bisect_left(spaces, expected)
        nearby = spaces[max(0, middle - _NEARBY) : middle + _NEARBY]
        free = [at for at in nearby if at not in placed]
        free.sort(key=lambda at: abs(at - expected))
        if gap.is_visible:
            before, after = _neighbours(original, gap.offset)
            free.sort(key=lambda at: _differences(_neighbours(translation, at), before, after))
        if free:
            placed[free[0]] = gap.source
        elif gap.is_visible:
            left_over += gap.source
    return placed, left_over


def _neighbours(text: str, offset: int) -> tuple[str, str]:
    before = text[max(0, offset - _WORD) : offset].rpartition(" ")[2]
    after = text[offset + 1 : offset + _WORD].partition(" ")[0]
    return before.casefold(), after.rstrip(".,;:!?").casefold()


def _differences(neighbours: tuple[str, str], before: str, after: str) -> int:
    return (neighbours[0] != before) + (neighbours[1] != after)
