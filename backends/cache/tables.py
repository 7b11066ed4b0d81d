"""The pages that one request holds for one group of layers."""

from collections.abc import Sequence

from backends.cache.kinds import PAGE, Cross, Full, Recurrent, Window, pages_for
from backends.cache.pool import Page, PagePool
from backends.cache.store import PageStore


class PageTable:
    """Page i holds the positions from 64 i on. It is None once a window has passed it."""

    def __init__(
        self, kind: Full | Window | Cross, store: PageStore, pool: PagePool, step_tokens: int
    ) -> None:
        self.kind = kind
        self.store = store
        self.pages: list[Page | None] = []
        self._pool = pool
        self._step_tokens = step_tokens
        self._passed = 0

    def restore(self, pages: Sequence[Page], length: int) -> None:
        """Leases the last pages of a cached prefix: all that are needed to go on from it."""
        self._passed = pages_for(length) - len(pages)
        self.pages = [None] * self._passed
        for page in pages:
            self._pool.lease(page)
            self.pages.append(page)

    def share(self, pages: Sequence[Page | None]) -> None:
        """Trades its leases for ones on these pages."""
        _trade_leases(self._pool, self.pages, pages)
        self.pages = list(pages)
        self._passed = self.pages.count(None)

    def follow(self, pages: Sequence[Page | None], shared: int, length: int) -> None:
        """As `share`, but it keeps the page that it will write next, and copies what differs.

        That spares a new page and a copy of all of it, at nearly every step of a beam search.
        """
        index, filled = divmod(length, PAGE)
        own = self._page_at(length)
        if filled and own and own.leases == 1 and not own.on_evict and (source := pages[index]):
            differing = range(max(shared - index * PAGE, 0), filled)
            self.store.copy_positions(source.id, own.id, differing)
            pages = [*pages[:index], own]
        self.share(pages)

    def missing_bytes(self, position: int, end: int) -> int:
        """What it must still be given to feed the positions up to `end`."""
        missing = max(0, pages_for(end) - len(self.pages))
        current = self._page_at(position)
        if current and current.leases > 1:
            missing += 1
        if isinstance(self.kind, Window) and missing > 1:
            # Passed pages make room for new ones, unless others lease them too.
            own = sum(1 for page in self.pages[self._passed :] if page and page.leases == 1)
            missing = min(missing, max(0, self.kind.max_pages(self._step_tokens) - own))
        return missing * self.kind.page_bytes

    def reserve(self, position: int, end: int) -> None:
        """Makes the positions up to `end` writable."""
        if position > PAGE * len(self.pages) or self._first_needed(position) < self._passed:
            raise ValueError(f"this cache cannot move to position {position}")
        for index in range(position // PAGE, pages_for(end)):
            if index == len(self.pages):
                self.pages.append(self._pool.allocate(self.store, self.kind.page_bytes))
            elif page := self.pages[index]:
                self.pages[index] = self._pool.writable(page, position)

    def release_outside_window(self, position: int) -> None:
        for index in range(self._passed, self._first_needed(position)):
            self.release(index)
            self._passed = index + 1

    def release(self, index: int) -> None:
        if page := self.pages[index]:
            self.pages[index] = None
            self._pool.release(page)

    def _page_at(self, position: int) -> Page | None:
        index = position // PAGE
        return self.pages[index] if index < len(self.pages) else None

    def _first_needed(self, position: int) -> int:
        return self.kind.first_page(position) if isinstance(self.kind, Window) else 0


class StateTable:
    """Its only page is the state."""

    def __init__(
        self, kind: Recurrent, store: PageStore, pool: PagePool, prompt_length: int
    ) -> None:
        self.kind = kind
        self.store = store
        self.pages: list[Page] = []
        self._pool = pool
        self._prompt_length = prompt_length

    def restore(self, pages: Sequence[Page], length: int) -> None:
        (snapshot,) = pages
        only_appends = snapshot.leases == 0 and length >= snapshot.read_only_until
        if self.kind.rewinds and not only_appends:
            # A lease would charge it for all of a state of which it may want very little.
            self.pages = [self._pool.copy(snapshot, nbytes=0)]
        else:
            self._pool.lease(snapshot)
            self.pages = [snapshot]

    def share(self, pages: Sequence[Page | None]) -> None:
        """Trades its lease for one on this state."""
        _trade_leases(self._pool, self.pages, pages)
        self.pages = [page for page in pages if page]

    def missing_bytes(self, position: int, end: int) -> int:
        needed = self.kind.state_bytes(end, self._prompt_length)
        if not self.pages:
            return needed
        (state,) = self.pages
        if state.leases > 1:
            return max(needed, state.nbytes)
        return max(0, needed - state.nbytes)

    def reserve(self, position: int, end: int) -> None:
        needed = self.kind.state_bytes(end, self._prompt_length)
        if not self.pages:
            self.pages = [self._pool.allocate(self.store, needed)]
        state = self._pool.writable(self.pages[0], position)
        self.pages = [state]
        if not self.kind.rewinds:
            self._pool.evict(state)  # it is about to move on from where the index knew it
        self._pool.enlarge(state, needed)

    def advance(self, position: int, end: int, tentative: int) -> int:
        """Notes a pass. Returns how many positions before it the state has yet to take in."""
        (state,) = self.pages
        settled = state.resumable.start
        if position not in state.resumable or end - tentative < settled:
            raise ValueError(f"this cache cannot move to position {position}")
        if tentative > self.kind.max_tentative:
            raise ValueError(f"this cache cannot take back {tentative} positions")
        state.resumable = range(end - tentative, end + 1)
        return position - settled

    def release_outside_window(self, position: int) -> None:
        """A state has no past to give back."""

    def release(self, index: int) -> None:
        self._pool.release(self.pages.pop(index))


def _trade_leases(pool: PagePool, old: Sequence[Page | None], new: Sequence[Page | None]) -> None:
    """The new come first, so that a page that is among both is never freed."""
    for page in filter(None, new):
        pool.lease(page)
    for page in filter(None, old):
        pool.release(page)
