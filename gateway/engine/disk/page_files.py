"""A bounded folder with a file for each page. It waits for the disk, so the device never calls it.

A file has a checksum and appears in one rename, so servers can share the folder. Its time of
change says when it was last of use.
"""

import logging
import os
import shutil
import struct
import tempfile
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from backends.cache.store import PageBytes
from backends.protocol import LoadError

log = logging.getLogger(__name__)

SUBFOLDER = "prefixes-v1"  # the version is the format's. Nothing outside it is ever deleted
HEADER = struct.Struct("<3q")  # the checksum, and the two ends of `resumable`
KEPT_FREE = 2**30  # bytes of the disk
PRUNED_SHARE = 1 / 16  # of the limit; so much can be written before the folder is listed again


@dataclass(frozen=True)
class StoredPage:
    content: PageBytes
    resumable: range  # as a `Page` has it


@dataclass(frozen=True)
class PageName:
    name: str
    used_at: int  # nanoseconds; the earliest go first


def private_folder(parent: Path) -> Path:
    """Keys and values give away the text that they were made from, so no other user may read."""
    folder = parent.expanduser() / SUBFOLDER
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.chmod(0o700)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as fault:
        raise LoadError(f"Cannot keep prefixes in {parent}: {fault.strerror}") from fault
    return folder


class PageFiles:
    def __init__(self, folder: Path, limit: int) -> None:
        self._folder = folder
        self._limit = limit
        self._room = 0  # bytes
        self._has_warned = False

    def touch(self, page: PageName) -> bool:
        """False if there is no such file."""
        try:
            os.utime(self._folder / page.name, ns=(page.used_at, page.used_at))
        except OSError:
            return False
        return True

    def read(self, name: str) -> StoredPage | None:
        path = self._folder / name
        try:
            stored = np.fromfile(path, np.uint8)
        except OSError:
            return None
        if len(stored) >= HEADER.size:
            checksum, start, stop = HEADER.unpack_from(stored.data)
            page = StoredPage(stored[HEADER.size :], range(start, stop))
            if checksum == _checksum(name, page):
                return page
        log.warning("A cached prefix in %s was damaged, and is read again", self._folder)
        with suppress(OSError):
            path.unlink()
        return None

    def write(self, name: PageName, page: StoredPage) -> None:
        """From one thread only."""
        try:
            self._make_room(HEADER.size + page.content.nbytes)
            self._write(name, page)
        except OSError as fault:
            if not self._has_warned:
                log.warning("Cannot keep prefixes in %s: %s", self._folder, fault)
            self._has_warned = True

    def _write(self, name: PageName, page: StoredPage) -> None:
        header = HEADER.pack(_checksum(name.name, page), page.resumable.start, page.resumable.stop)
        descriptor, temporary = tempfile.mkstemp(dir=self._folder)
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(header)
                file.write(page.content.data)
            os.utime(temporary, ns=(name.used_at, name.used_at))
            Path(temporary).replace(self._folder / name.name)
        finally:
            Path(temporary).unlink(missing_ok=True)

    def _make_room(self, size: int) -> None:
        if size > self._limit:
            raise OSError(f"a page takes {size} bytes, which is over --prefix-folder-size")
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # it is safe to delete
        if size > self._room:
            room = max(int(self._limit * PRUNED_SHARE), size)
            self._prune_to(self._limit - room)
            self._room = room
        if shutil.disk_usage(self._folder).free < size + KEPT_FREE:
            raise OSError("the disk is nearly full")
        self._room -= size

    def _prune_to(self, size: int) -> None:
        files = []
        for path in self._folder.iterdir():
            with suppress(FileNotFoundError):  # another server has been quicker
                stat = path.stat()
                files.append((stat.st_mtime_ns, stat.st_size, path))
        total = 0
        for _, file_size, path in sorted(files, reverse=True):
            total += file_size
            if total > size:
                path.unlink(missing_ok=True)


def _checksum(name: str, page: StoredPage) -> int:
    """It catches accidents, and is faster than a disk. The folder's mode keeps out the rest."""
    label = f"{name} {page.resumable} {len(page.content)}"
    return zlib.crc32(page.content.data, zlib.crc32(label.encode()))
