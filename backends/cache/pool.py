"""All the cache memory of one device, as counted pages.

A page is leased (to one request or several, and counted once), idle (kept for the prefix index
until its memory is needed) or gone. The pool holds no tensors: those are in the stores.
"""

import logging
from collections.abc import Callable, Collection
from dataclasses import dataclass

from backends.cache.store import PageStore

log = logging.getLogger(__name__)

# Moving memory between stores copies their pages, so this share is freed at once to make it rare.
REBALANCE_SHARE = 1 / 16


class OutOfPages(MemoryError):  # noqa: N818
    """The device has less memory for pages than the budget says."""


@dataclass(eq=False)
class Page:
    store: PageStore
    id: int
    nbytes: int
    leases: int = 1
    # These two are set while the prefix index refers to the page.
    on_evict: Callable[["Page"], None] | None = None
    read_only_until: int = 0  # positions before this one must stay as they are
    resumable: range = range(1)  # of a recurrent state: the positions from which it can go on


class PagePool:
    def __init__(self, budget: int) -> None:
        self.budget = budget
        self.capacity = budget  # less while the device cannot give that much
        self.leased_bytes = 0
        self.idle_bytes = 0
        self._idle: dict[Page, None] = {}  # least recently used first
        self._stores: set[PageStore] = set()

    @property
    def available_bytes(self) -> int:
        """Idle pages count as available, since they give way."""
        return self.capacity - self.leased_bytes

    @property
    def held_bytes(self) -> int:
        spare_bytes = sum(store.spare_bytes for store in self._stores)
        return self.leased_bytes + self.idle_bytes + spare_bytes

    def allocate(self, store: PageStore, nbytes: int) -> Page:
        self._stores.add(store)
        if nbytes:
            self._make_room(store, nbytes)
        page = Page(store, store.allocate(), nbytes)
        self.leased_bytes += nbytes
        return page

    def enlarge(self, page: Page, nbytes: int) -> None:
        """For a leased state that grows with its tokens."""
        growth = nbytes - page.nbytes
        if growth > 0:
            self._evict_for(growth)
            self._take_back_spare(growth)
            page.nbytes = nbytes
            self.leased_bytes += growth

    def lease(self, page: Page) -> None:
        if page.leases == 0:
            del self._idle[page]
            self.idle_bytes -= page.nbytes
            self.leased_bytes += page.nbytes
        page.leases += 1

    def release(self, page: Page) -> None:
        page.leases -= 1
        if page.leases:
            return
        self.leased_bytes -= page.nbytes
        if self.leased_bytes == 0:
            self.capacity = self.budget
        if page.on_evict:
            self._idle[page] = None
            self.idle_bytes += page.nbytes
        else:
            page.store.free(page.id)

    def mark_used(self, page: Page) -> None:
        """If it is idle, it is now the last to be evicted."""
        self.lease(page)
        self.release(page)

    def writable(self, page: Page, position: int) -> Page:
        """Trades a lease for one on a page that may be written from `position` on."""
        if page.leases > 1:
            return self._trade_for_copy(page)
        if position >= page.read_only_until:
            return page
        # Only the index shares it. A copy would keep that entry, but no request depends on it.
        if page.nbytes <= self.available_bytes:
            try:
                return self._trade_for_copy(page)
            except Exception as fault:
                log.warning("A cached prefix is dropped, since copying it failed: %r", fault)
        self.evict(page)
        return page

    def copy(self, page: Page, nbytes: int) -> Page:
        """A new page with the same contents. Unless it costs nothing, the source must be leased."""
        copy = self.allocate(page.store, nbytes)
        try:
            page.store.copy(page.id, copy.id)
        except BaseException:
            self.release(copy)
            raise
        copy.resumable = page.resumable
        return copy

    def evict(self, page: Page) -> None:
        """Takes a page out of the prefix index. It is freed now, or when its leases end."""
        on_evict = page.on_evict
        if on_evict is None:
            return
        page.on_evict = None
        page.read_only_until = 0
        on_evict(page)
        if page.leases == 0:
            del self._idle[page]
            self.idle_bytes -= page.nbytes
            page.store.free(page.id)

    def release_idle_memory(self, share: float = 1) -> None:
        """Hands this share of the idle pages, and all spare memory, back to the device."""
        self._evict_down_to(self.leased_bytes + int(self.idle_bytes * (1 - share)))
        for store in self._stores:
            store.trim(0)

    def remove(self, stores: Collection[PageStore]) -> None:
        """None of their pages may be leased."""
        for page in [page for page in self._idle if page.store in stores]:
            self.evict(page)
        self._stores.difference_update(stores)

    def _trade_for_copy(self, page: Page) -> Page:
        copy = self.copy(page, page.nbytes)
        self.release(page)
        return copy

    def _make_room(self, store: PageStore, nbytes: int) -> None:
        self._evict_for(nbytes)
        if not store.spare_bytes:
            self._take_back_spare(nbytes)
        if not store.spare_bytes:  # the evictions for that may have freed one of its own slots
            self._grow(store)

    def _evict_for(self, nbytes: int) -> None:
        if nbytes > self.available_bytes:
            raise OutOfPages("the cache memory is full")
        self._evict_down_to(self.capacity - nbytes)

    def _evict_down_to(self, nbytes: int) -> None:
        while self._idle and self.leased_bytes + self.idle_bytes > nbytes:
            self.evict(next(iter(self._idle)))

    def _take_back_spare(self, nbytes: int) -> None:
        """Makes room where the stores' spare memory is in the way."""
        if self.held_bytes + nbytes <= self.capacity:
            return
        self._evict_down_to(int(self.capacity * (1 - REBALANCE_SHARE)) - nbytes)
        unused = self.available_bytes - self.idle_bytes - nbytes
        for store in self._stores:
            store.trim(unused // len(self._stores))

    def _grow(self, store: PageStore) -> None:
        try:
            store.grow(self.capacity - self.held_bytes)
        except MemoryError as fault:
            self.capacity = self.held_bytes
            log.warning("The device holds only %d bytes of cache (%r)", self.capacity, fault)
            oldest = next((page for page in self._idle if page.store is store), None)
            if oldest is None:
                raise OutOfPages(str(fault)) from fault
            self.evict(oldest)
