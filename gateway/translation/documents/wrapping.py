"""Fills lines to a width, in columns as a terminal shows them. Marks are never broken."""

import re
from collections.abc import Iterable, Iterator

from rich.cells import cell_len

from gateway.translation.documents.segments import Inline, merged, source_of

# Chinese and Japanese have no spaces, and break between any two letters.
_LETTER = "[\u3041-\u30fa\u3400-\u9fff]"
UNSPACED = re.compile("[\u3041-\u30ff\u3400-\u9fff]")
# The characters on each side of a line end that is joined with no space.
UNSPACED_SEAM = re.compile("[\u3000-\u30ff\u3400-\u9fff\uff00-\uffef]{2}")
_BREAK = re.compile(f"( +|(?<={_LETTER}|[、。，；：！？])(?={_LETTER}))")


def wrap(inlines: Iterable[Inline], width: int, first_width: int) -> list[list[Inline]]:
    """A word that is wider than a line gets a line of its own."""
    lines: list[list[Inline]] = [[]]
    room = first_width
    for space, word in _words(inlines):
        columns = cell_len(source_of(word))
        if lines[-1] and word and len(space) + columns > room:
            lines.append(word)
            room = width - columns
        else:
            lines[-1] += merged([space, *word])
            room -= len(space) + columns
    return [merged(line) for line in lines]


def _words(inlines: Iterable[Inline]) -> Iterator[tuple[str, list[Inline]]]:
    """Each with the space before it."""
    space = ""
    word: list[Inline] = []
    for inline in merged(inlines):
        if not isinstance(inline, str):
            word.append(inline)
            continue
        first, *rest = _BREAK.split(inline)
        word.append(first)
        for next_space, text in zip(rest[::2], rest[1::2], strict=True):
            yield space, merged(word)
            space = next_space
            word = [text]
    yield space, merged(word)
