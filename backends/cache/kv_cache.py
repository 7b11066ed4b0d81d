"""One request's cache: its lease on pages of the pool, in a table for each group of layers.

Pages may be shared with other requests, but a shared page is never written: `reserve` first
trades it for a copy.
"""

import sys
from collections.abc import Sequence

from backends.cache.kinds import CacheKind, Cross, Recurrent
from backends.cache.pool import Page, PagePool
from backends.cache.store import PageStore
from backends.cache.tables import PageTable, StateTable


class KvCache:
    def __init__(
        self,
        pool: PagePool,
        groups: Sequence[tuple[CacheKind, PageStore]],
        prompt: Sequence[int],
        step_tokens: int,
        *,
        long_rope: bool = False,
    ) -> None:
        self.prompt = prompt  # an encoder-decoder's source
        self.long_rope = long_rope  # which of LongRoPE's two tables turns its keys
        self.tables: list[PageTable | StateTable] = []
        self._pool = pool
        self._step_tokens = step_tokens
        for kind, store in groups:
            if isinstance(kind, Recurrent):
                self.tables.append(StateTable(kind, store, pool, len(prompt)))
            else:
                self.tables.append(PageTable(kind, store, pool, step_tokens))

    @property
    def has_state(self) -> bool:
        """A state changes in place, so it cannot undo a failed step."""
        return any(isinstance(table, StateTable) for table in self.tables)

    @property
    def max_tentative(self) -> int:
        """How long a draft it can take back. Pages have no limit."""
        limits = [t.kind.max_tentative for t in self.tables if isinstance(t, StateTable)]
        return min(limits, default=sys.maxsize)

    def pages(self) -> list[Page]:
        return [page for table in self.tables for page in table.pages if page]

    def page_ids(self, group: int, first: int, end: int) -> list[int]:
        pages = self.tables[group].pages[first:end]
        ids = [page.id for page in pages if page]
        if len(ids) != end - first:
            raise ValueError(f"this cache does not hold the pages from {first} to {end}")
        return ids

    def missing_bytes(self, position: int, end: int) -> int:
        """What the pool must still give it to feed the positions up to `end`."""
        tables = self._written(position)
        return sum(t.missing_bytes(*self._extent(t.kind, position, end)) for t in tables)

    def reserve(self, position: int, end: int) -> None:
        """Makes the positions up to `end` writable."""
        for table in self._written(position):
            table.reserve(*self._extent(table.kind, position, end))

    def fork(self) -> "KvCache":
        """Another lease on the same pages. Nothing is copied until one of the two writes."""
        groups = [(table.kind, table.store) for table in self.tables]
        fork = KvCache(self._pool, groups, self.prompt, self._step_tokens, long_rope=self.long_rope)
        fork.follow(self, 0, 0)
        return fork

    def follow(self, parent: "KvCache", shared: int, length: int) -> None:
        """Becomes a fork of the parent. Both hold `length` positions, and agree in `shared`."""
        for table, source in zip(self.tables, parent.tables, strict=True):
            if isinstance(table, StateTable) or isinstance(table.kind, Cross):
                table.share(source.pages)
            else:
                table.follow(source.pages, shared, length)

    def advance_state(self, position: int, end: int, tentative: int) -> int:
        """As `StateTable.advance`. A model has one state at most."""
        for table in self.tables:
            if isinstance(table, StateTable):
                return table.advance(position, end, tentative)
        return 0

    def release_outside_window(self, position: int) -> None:
        """It will never be fed before this position again."""
        for table in self.tables:
            table.release_outside_window(position)

    def release(self, *, corrupted: bool = False) -> None:
        """Last pages first, so that the pool evicts the end of a prefix before its start."""
        if corrupted:
            for page in self.pages():
                self._pool.evict(page)
        longest = max(len(table.pages) for table in self.tables)
        for index in reversed(range(longest)):
            for table in self.tables:
                if index < len(table.pages):
                    table.release(index)

    def _extent(self, kind: CacheKind, position: int, end: int) -> tuple[int, int]:
        return (0, len(self.prompt)) if isinstance(kind, Cross) else (position, end)

    def _written(self, position: int) -> list[PageTable | StateTable]:
        """Only the first pass runs the encoder, so forks go on sharing its keys and values."""
        return [t for t in self.tables if position == 0 or not isinstance(t.kind, Cross)]
