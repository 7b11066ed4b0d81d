"""The way between the device thread and the files. Other threads do all reading and writing."""

import logging
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

from backends.cache.pool import Page
from gateway.engine.disk.page_files import PageFiles, PageName, StoredPage

log = logging.getLogger(__name__)

READERS = 2
BYTES_A_STEP = 32 * 2**20  # copied to or from the device; and twice that may wait for the disk

Search = Future[set[str]]  # for the names of the pages that are there


class Unsaved(NamedTuple):
    name: PageName
    current_page: Callable[[], Page | None]  # None once it is evicted
    search: Search | None  # if that finds it, it is not written


class Disk:
    def __init__(self, files: PageFiles) -> None:
        self._files = files
        self._readers = ThreadPoolExecutor(READERS, "prefix-reader")
        self._writer = ThreadPoolExecutor(1, "prefix-writer")
        self._unsaved: dict[str, Unsaved] = {}  # oldest first
        self._writes: dict[str, tuple[Future[None], int]] = {}  # each with its bytes
        self._overdue: Future[Any] | None = None

    @property
    def is_idle(self) -> bool:
        return not (self._unsaved or self._writes)

    @property
    def is_stalled(self) -> bool:
        return bool(self._overdue and not self._overdue.done())

    def note_overdue(self, work: Future[Any]) -> None:
        """The disk counts as stalled until that is done."""
        self._overdue = work

    def find(self, pages: Sequence[PageName]) -> Search:
        """Those that are there, or on their way. They now count as used."""
        coming = {p.name for p in pages if p.name in self._unsaved or p.name in self._writes}
        return self._readers.submit(
            lambda: coming | {page.name for page in pages if self._files.touch(page)}
        )

    def read(self, name: str) -> Future[StoredPage | None]:
        return self._readers.submit(self._files.read, name)

    def save(self, page: Unsaved) -> None:
        """The page is copied when the disk has time for it. Until then it may be evicted."""
        if page.name.name not in self._writes:
            self._unsaved.setdefault(page.name.name, page)

    def write_some(self) -> None:
        self._writes = {name: each for name, each in self._writes.items() if not each[0].done()}
        waiting = sum(size for _, size in self._writes.values())
        room = min(BYTES_A_STEP, 2 * BYTES_A_STEP - waiting)
        while self._unsaved and room > 0:
            name, current_page, search = next(iter(self._unsaved.values()))
            if search and not search.done():
                return
            del self._unsaved[name.name]
            is_stored = search and name.name in search.result()
            if not is_stored and (page := current_page()):
                self._write(name, page)
                room -= page.nbytes

    def _write(self, name: PageName, page: Page) -> None:
        try:
            stored = StoredPage(page.store.download(page.id), page.resumable)
        except Exception as fault:
            log.warning("A prefix is not kept on disk, since copying it failed: %r", fault)
            return
        self._writes[name.name] = (
            self._writer.submit(self._files.write, name, stored),
            page.nbytes,
        )
