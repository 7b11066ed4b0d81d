"""Where the keys of a pass lie in an arena. Offsets count positions from the arena's start."""

from collections.abc import Sequence
from dataclasses import dataclass

from backends.cache.arena import Arena
from backends.cache.kinds import PAGE, pages_for
from backends.ops.masks import AttentionMask
from backends.ops.protocol import Segment


@dataclass(frozen=True)
class KeyLocation:
    """The keys that one segment sees."""

    slots: Sequence[int]
    positions: range

    @property
    def in_place(self) -> slice | None:
        """Their offsets, if the slots lie in a row."""
        first = self.slots[0]
        if self.slots != list(range(first, first + len(self.slots))):
            return None
        start = first * PAGE + self.positions.start % PAGE
        return slice(start, start + len(self.positions))

    @property
    def in_gathered(self) -> slice:
        """Their offsets once the slots have been gathered."""
        start = self.positions.start % PAGE
        return slice(start, start + len(self.positions))

    def runs(self, positions: range) -> list[range]:
        """The offsets of some of the positions, in as few runs as can be."""
        runs: list[range] = []
        for page in range(positions.start // PAGE, pages_for(positions.stop)):
            shift = (self.slots[page - self.positions.start // PAGE] - page) * PAGE
            start = max(positions.start, page * PAGE) + shift
            stop = min(positions.stop, (page + 1) * PAGE) + shift
            if runs and runs[-1].stop == start:
                start = runs.pop().start
            runs.append(range(start, stop))
        return runs


def locate_keys(
    arena: Arena, group: int, segments: Sequence[Segment], attention_masks: Sequence[AttentionMask]
) -> list[KeyLocation]:
    keys = [attention_mask.keys for attention_mask in attention_masks]
    pages = [
        segment.cache.page_ids(group, seen.start // PAGE, pages_for(seen.stop))
        for segment, seen in zip(segments, keys, strict=True)
    ]
    arena.compact_if_alone(pages)
    return [KeyLocation(arena.slots(ids), seen) for ids, seen in zip(pages, keys, strict=True)]
