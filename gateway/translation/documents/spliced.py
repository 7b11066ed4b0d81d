"""A text document whose segments are stretches of its source. The rest is copied."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gateway.translation.documents.segments import Inline, Segment, merged, source_of


@dataclass(frozen=True, slots=True)
class Slot:
    start: int
    end: int
    segment: Segment
    write: Callable[[Sequence[Inline]], str] = source_of


class SplicedDocument:
    def __init__(
        self, source: str, slots: Sequence[Slot], warnings: list[str] | None = None
    ) -> None:
        """`slots` are in order and do not overlap. Their writers may add to `warnings`."""
        self.segments = [slot.segment for slot in slots]
        self.warnings = [] if warnings is None else warnings
        self._source = source
        self._slots = slots

    def before(self, index: int) -> str:
        return self._source[self._end_before(index) : self._slots[index].start]

    def write(self, index: int, translation: Sequence[Inline]) -> str:
        slot = self._slots[index]
        if merged(translation) == merged(slot.segment.inlines):
            return self._source[slot.start : slot.end]
        return slot.write(translation)

    def end(self) -> str:
        return self._source[self._end_before(len(self._slots)) :]

    def _end_before(self, index: int) -> int:
        return self._slots[index - 1].end if index else 0
