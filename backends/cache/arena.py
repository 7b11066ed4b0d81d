"""A store whose pages are slots in one array for each layer, as tensor libraries need them.

Attention reads pages in place where they lie in a row, and gathers them otherwise. Where a page
lies never changes a result.
"""

from abc import abstractmethod
from collections.abc import Sequence
from itertools import count

from backends.cache.store import CacheLost, PageStore

MIN_GROWTH = 16  # slots
PASSES_BEFORE_COMPACTING = 8


class Arena(PageStore):
    def __init__(self, page_bytes: int, min_growth: int = MIN_GROWTH) -> None:
        self.capacity = 0  # slots
        self._min_growth = min_growth
        self._page_bytes = page_bytes
        self._ids = count()
        self._slot_of: dict[int, int] = {}
        self._free: set[int] = set()
        self._next_slot = 0
        self._lone_page: int | None = None
        self._lone_passes = 0

    @abstractmethod
    def _resize(self, capacity: int) -> None:
        """Keeps the first slots. It goes layer by layer, so only one is ever held twice."""

    @abstractmethod
    def _copy_slots(self, sources: Sequence[int], targets: Sequence[int]) -> None:
        """All sources are read before any target is written."""

    def allocate(self) -> int:
        slot = self._next_slot if self._next_slot in self._free else min(self._free)
        self._free.remove(slot)
        self._next_slot = slot + 1
        page = next(self._ids)
        self._slot_of[page] = slot
        return page

    def free(self, page: int) -> None:
        self._free.add(self._slot_of.pop(page))

    def copy(self, source: int, target: int) -> None:
        self._copy_slots([self._slot_of[source]], [self._slot_of[target]])

    @property
    def spare_bytes(self) -> int:
        return len(self._free) * self._page_bytes

    def grow(self, max_bytes: int) -> None:
        wanted = max(self.capacity // 2, self._min_growth)
        capacity = self.capacity + min(wanted, max_bytes // self._page_bytes)
        try:
            self._resize(capacity)
        except MemoryError:
            capacity = self.capacity + 1
            self._resize(capacity)
        self._free.update(range(self.capacity, capacity))
        self.capacity = capacity

    def trim(self, max_spare_bytes: int) -> None:
        capacity = len(self._slot_of) + max_spare_bytes // self._page_bytes
        if capacity >= self.capacity:
            return
        outside = [page for page, slot in self._slot_of.items() if slot >= capacity]
        self._move(dict(zip(outside, sorted(self._free), strict=False)))
        self._free.intersection_update(range(capacity))
        self.capacity = capacity
        self._resize(capacity)

    def slots(self, pages: Sequence[int]) -> list[int]:
        return [self._slot_of[page] for page in pages]

    def compact_if_alone(self, sequences: Sequence[Sequence[int]]) -> None:
        """Lines up the pages of a sequence that keeps running alone, to spare it the gathering."""
        pages = sequences[0]
        goes_on_alone = len(sequences) == 1 and self._lone_page in pages
        self._lone_passes = self._lone_passes + 1 if goes_on_alone else 0
        self._lone_page = pages[-1]
        if self._lone_passes >= PASSES_BEFORE_COMPACTING:
            self._make_contiguous(pages)

    def _make_contiguous(self, pages: Sequence[int]) -> None:
        slots = self.slots(pages)
        start = slots[0] if slots[0] + len(pages) <= self.capacity else 0
        row = range(start, start + len(pages))
        if slots == list(row):
            return
        moves = dict(zip(pages, row, strict=True))
        in_the_way = [page for page, slot in self._slot_of.items() if slot in row]
        displaced = [page for page in in_the_way if page not in moves]
        vacated = [slot for slot in slots if slot not in row]
        moves.update(zip(displaced, vacated, strict=False))
        try:
            self._move({page: slot for page, slot in moves.items() if self._slot_of[page] != slot})
        except Exception as fault:  # some layers may have been swapped, and others not
            raise CacheLost(str(fault)) from fault
        self._next_slot = row.stop

    def _move(self, moves: dict[int, int]) -> None:
        if not moves:
            return
        sources = self.slots(list(moves))
        self._copy_slots(sources, list(moves.values()))
        self._slot_of.update(moves)
        self._free.update(sources)
        self._free.difference_update(moves.values())
