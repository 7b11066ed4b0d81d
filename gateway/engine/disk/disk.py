"""The way between the device thread and the files. Other threads do all reading and writing."""

import logging
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from backends.cache.pool import Page
from gateway.engine.disk.page_files import PageFiles, PageName, StoredPage

log = logging.getLogger(__name__)

READERS = 2
BYTES_A_STEP = 32 * 2**20  # copied to or from the device; and twice that may wait for the disk


class _Unsaved(NamedTuple):
    name: PageName
    page: Page
    is_unchanged: Callable[[], bool]


class Disk:
    def __init__(self, files: PageFiles) -> None:
        self._files = files
        self._readers = ThreadPoolExecutor(READERS, "prefix-reader")
        self._writer = ThreadPoolExecutor(1, "prefix-writer")
        self._unsaved: dict[str, _Unsaved] = {}  # oldest first
        self._writes: dict[str, tuple[Future[None], int]] = {}  # each with its bytes

    @property
    def is_idle(self) -> bool:
        return not (self._unsaved or self._writes)

    def find(self, pages: Sequence[PageName]) -> Future[set[str]]:
        """The names of those that are there. They now count as used."""
        return self._readers.submit(lambda: {p.name for p in pages if self._files.touch(p)})

    def read(self, name: str) -> Future[StoredPage | None]:
        return self._readers.submit(self._files.read, name)

    def save(self, name: PageName, page: Page, is_unchanged: Callable[[], bool]) -> None:
        """The page is copied when the disk has time for it. Until then it may be evicted."""
        if name.name not in self._writes:
            self._unsaved[name.name] = _Unsaved(name, page, is_unchanged)

    def write_some(self) -> None:
        self._writes = {name: each for name, each in self._writes.items() if not each[0].done()}
        waiting = sum(size for _, size in self._writes.values())
        room = min(BYTES_A_STEP, 2 * BYTES_A_STEP - waiting)
        while self._unsaved and room > 0:
            name, page, is_unchanged = self._unsaved.pop(next(iter(self._unsaved)))
            if is_unchanged():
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
