"""A block's content, without the prefixes of its containers, and the way back to the file."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate

from gateway.translation.documents.segments import Inline, Segment, merged
from gateway.translation.documents.spliced import Slot

Span = tuple[int, int]


class Excerpt:
    def __init__(self, file: str, lines: Sequence[Span], indent: int = 0) -> None:
        self.text = "\n".join(file[start:end] for start, end in lines)
        self.file = file
        self.lines = lines
        self.indent = indent  # the columns before its first line
        self._offsets = [0, *accumulate(end - start + 1 for start, end in lines[:-1])]
        self._edits: list[tuple[int, int, str]] = []

    def line_at(self, offset: int) -> int:
        return bisect_right(self._offsets, offset) - 1

    def position(self, offset: int) -> int:
        """In the file."""
        line = self.line_at(offset)
        return self.lines[line][0] + offset - self._offsets[line]

    def separator(self, line: int) -> str:
        """The line end and the prefix that follow a line."""
        return self.file[self.lines[line][1] : self.lines[line + 1][0]]

    def part(self, start: int, end: int) -> "Excerpt":
        lines = list(self.lines[self.line_at(start) : self.line_at(end) + 1])
        lines[0] = (self.position(start), lines[0][1])
        lines[-1] = (lines[-1][0], self.position(end))
        return Excerpt(self.file, lines)

    def after(self, position: int) -> "Excerpt | None":
        """What is left of it from a position in the file."""
        lines = [(max(start, position), end) for start, end in self.lines if end >= position]
        return Excerpt(self.file, lines) if lines else None

    def edit(self, start: int, end: int, text: str) -> None:
        """Edits come in order, and do not overlap."""
        self._edits.append((self.position(start), self.position(end), text))

    def original(self) -> str:
        return self.file[self.lines[0][0] : self.lines[-1][1]]

    def written(self, start: int = 0, end: int | None = None) -> str:
        """A stretch as it stands in the file, with its edits."""
        done = self.position(start)
        limit = self.position(len(self.text) if end is None else end)
        first = bisect_left(self._edits, (done,))
        last = bisect_left(self._edits, (limit,))
        parts = []
        for edit_start, edit_end, text in self._edits[first:last]:
            parts += [self.file[done:edit_start], text]
            done = edit_end
        return "".join([*parts, self.file[done:limit]])


@dataclass(frozen=True, slots=True)
class OuterSlot(Slot):
    """It has edits inside, so it is written even where its own segment is unchanged."""


def outer_slot(
    excerpt: Excerpt, segment: Segment, write: Callable[[Sequence[Inline]], str]
) -> Slot:
    return OuterSlot(excerpt.lines[0][0], excerpt.lines[-1][1], segment, write)


def inner_slot(
    excerpt: Excerpt, span: Span, segment: Segment, write: Callable[[Sequence[Inline]], str]
) -> Slot:
    """For prose inside other prose, such as a link's title. It comes before its `OuterSlot`."""

    def edit(translation: Sequence[Inline]) -> str:
        if merged(translation) != merged(segment.inlines):
            excerpt.edit(*span, write(translation))
        return ""

    start = excerpt.position(0)
    return Slot(start, start, segment, edit)
