"""What one generator takes from the disk, and what it leaves there: whole blocks only.

Loaded pages go into the prefix index, as if an earlier request had left them. The generator then
finds them in the usual way, so a load that ends early costs nothing but time.
"""

import logging
import sys
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any, NamedTuple

from backends.cache.kinds import PAGE, CacheKind, Recurrent
from backends.cache.kv_cache import KvCache
from backends.cache.pool import Page, PagePool
from gateway.engine.block_chain import BlockChain
from gateway.engine.disk.disk import BYTES_A_STEP, Disk, Search, Unsaved
from gateway.engine.disk.page_files import PageName, StoredPage
from gateway.engine.prefix_index import PrefixIndex, first_block_needed

log = logging.getLogger(__name__)

PATIENCE = 10.0  # seconds in which the disk gives nothing; then the prompt is read instead


class Place(NamedTuple):
    block: int
    group: int


class DiskPrefix:
    def __init__(
        self,
        disk: Disk,
        index: PrefixIndex,
        kinds: Sequence[CacheKind],
        *,
        in_memory: BlockChain,
        on_disk: BlockChain,
        length: int,
    ) -> None:
        """Both chains are of the same tokens, of which `length` are known."""
        self._disk = disk
        self._index = index
        self._kinds = kinds
        self._in_memory = in_memory
        self._on_disk = on_disk
        self._began = time.time_ns()
        self._last_progress = time.monotonic()
        groups = range(len(kinds))
        places = [Place(block, group) for block in range(length // PAGE) for group in groups]
        self._search: Search | None = disk.find([self._name(each) for each in places])
        self._awaits_search = True
        self._saved: set[Place] = set()
        self._wanted: deque[Place] = deque()
        self._reads: deque[tuple[Place, Future[StoredPage | None]]] = deque()

    @property
    def is_loading(self) -> bool:
        return self._awaits_search or bool(self._reads)

    def load_some(self, cache: KvCache, pool: PagePool, lengths: range) -> None:
        """One step's share. `lengths` are those of the prefixes that would be of use."""
        try:
            if self._awaits_search:
                self._plan(pool, lengths)
            self._take_what_was_read(cache, pool)
            self._read_ahead()
            self._check_patience()
        except Exception as fault:
            log.warning("The rest of a prefix on disk is not used: %r", fault)
            self._stop()

    def save(self, place: Place) -> None:
        """For a page that has just entered the index."""
        if place not in self._saved:
            self._saved.add(place)
            block = self._in_memory.whole_block(place.block)
            current_page = partial(self._index.page_of, block, place.group)
            self._disk.save(Unsaved(self._name(place), current_page, self._search))

    def _plan(self, pool: PagePool, lengths: range) -> None:
        assert self._search
        if (lengths.stop - 1) // PAGE * PAGE not in lengths:  # no whole block would be of use
            self._awaits_search = False
        elif self._search.done():
            self._awaits_search = False
            for place in self._longest_prefix(self._search.result(), lengths):
                if page := self._page_in_memory(place):
                    pool.mark_used(page)  # or the rest might take its memory
                else:
                    self._wanted.append(place)

    def _longest_prefix(self, stored: set[str], lengths: range) -> list[Place]:
        """The pages of the longest one from which every group can go on."""
        blocks = 0
        run_starts = [0] * len(self._kinds)  # for each group, the block after its last gap
        for count in range(1, (lengths.stop - 1) // PAGE + 1):
            for group in range(len(self._kinds)):
                if self._name(Place(count - 1, group)).name not in stored:
                    run_starts[group] = count
            firsts = self._first_blocks(count)
            if all(start <= first for start, first in zip(run_starts, firsts, strict=True)):
                blocks = count
        if blocks * PAGE not in lengths:
            return []
        firsts = self._first_blocks(blocks)
        return sorted(
            Place(b, group) for group, first in enumerate(firsts) for b in range(first, blocks)
        )

    def _first_blocks(self, count: int) -> list[int]:
        return [first_block_needed(kind, count * PAGE) for kind in self._kinds]

    def _take_what_was_read(self, cache: KvCache, pool: PagePool) -> None:
        while self._reads and self._reads[0][1].done():
            place, read = self._reads.popleft()
            self._last_progress = time.monotonic()
            stored = read.result()
            if stored is None:
                self._stop()
            elif not self._page_in_memory(place):  # another request may be loading it too
                self._insert(place, stored, cache, pool)

    def _read_ahead(self) -> None:
        room = BYTES_A_STEP - sum(self._page_bytes(place) for place, _ in self._reads)
        if self._wanted and not self._reads:
            self._last_progress = time.monotonic()
        while self._wanted and room > 0:
            place = self._wanted.popleft()
            self._reads.append((place, self._disk.read(self._name(place).name)))
            room -= self._page_bytes(place)

    def _check_patience(self) -> None:
        awaited: Future[Any] | None = self._search if self._awaits_search else None
        if self._reads:
            _, awaited = self._reads[0]
        if awaited and time.monotonic() - self._last_progress > PATIENCE:
            self._disk.note_overdue(awaited)
            raise TimeoutError("the disk does not answer")

    def _insert(self, place: Place, stored: StoredPage, cache: KvCache, pool: PagePool) -> None:
        page = pool.allocate(cache.tables[place.group].store, self._page_bytes(place))
        try:
            page.store.upload(page.id, stored.content)
            page.resumable = stored.resumable
            block = self._in_memory.whole_block(place.block)
            is_state = isinstance(self._kinds[place.group], Recurrent)
            read_only_until = sys.maxsize if is_state else (place.block + 1) * PAGE
            self._index.insert(block, place.group, page, read_only_until)
        finally:
            pool.release(page)

    def _stop(self) -> None:
        """What is computed from here on is saved again, since the files are in doubt."""
        self._search = None
        self._awaits_search = False
        self._wanted.clear()
        self._reads.clear()

    def _page_in_memory(self, place: Place) -> Page | None:
        block = self._in_memory.whole_block(place.block)
        return self._index.page_of(block, place.group)

    def _page_bytes(self, place: Place) -> int:
        kind = self._kinds[place.group]
        return kind.fixed_bytes if isinstance(kind, Recurrent) else kind.page_bytes

    def _name(self, place: Place) -> PageName:
        """A later block counts as older, so a prefix's end is deleted before its start."""
        key = self._on_disk.whole_block(place.block).key
        return PageName(f"{key.hex()}-{place.group}", self._began - 1000 * place.block)
