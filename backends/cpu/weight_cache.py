"""Packed weights on disk. Reading them back is much faster than packing.

They are read, not mapped, so that they are checked on the way, lie in huge pages and cannot change
later. A stale entry is never found, and a damaged or unwritable one costs only time.
"""

import logging
import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from backends.system.code_digest import code_digest
from backends.system.disk_cache import cache_folder, key_of, write_atomically
from backends.system.resources import usable_cores

log = logging.getLogger(__name__)

MAX_BYTES = 32 * 2**30  # for all models; the least recently used go first
KEPT_FREE = 4 * 2**30
CHUNK_WORDS = 2**17  # few enough to be summed while they are still in the processor's cache
MIN_STRIPE_CHUNKS = 4  # a huge page: threads that share one would each wait for it to be cleared
MAX_READERS = 8


class WeightCache:
    def __init__(self, identity: str, panel: int) -> None:
        key = key_of([f"{identity} {panel}".encode(), _packers_digest()])
        self._folder = cache_folder() / "weights" / key
        self._entries = 0
        self._writable = True
        self._readers = min(usable_cores(), MAX_READERS)
        self._pool = ThreadPoolExecutor(self._readers, "weights")
        with suppress(OSError):
            if self._folder.exists():
                self._folder.touch()  # pruning goes by this time

    def fill(self, packed: NDArray[np.uint8], pack: Callable[[], None]) -> None:
        """An entry's name is its place in the order of loading."""
        self._entries += 1
        path = self._folder / str(self._entries)
        words = packed.reshape(-1).view(np.uint32)
        if not self._read(path, words):
            pack()
            self._write(path, words)

    def _read(self, path: Path, words: NDArray[np.uint32]) -> bool:
        """Clearing fresh memory and copying into it both take a core, so each reads a stripe."""
        first, *others = _stripes(len(words), self._readers)
        reads = [self._pool.submit(_read_stripe, path, words, stripe) for stripe in others]
        try:
            sums = [_read_stripe(path, words, first), *(read.result() for read in reads)]
            with path.open("rb") as file:
                file.seek(words.nbytes)
                return file.read() == b"".join(sums)
        except OSError:
            wait(reads)  # none may write to the words once they are packed
            return False

    def _write(self, path: Path, words: NDArray[np.uint32]) -> None:
        if not self._writable:
            return
        try:
            if not self._folder.exists():
                self._folder.mkdir(parents=True, exist_ok=True)
                _prune(self._folder.parent)
            if shutil.disk_usage(self._folder).free < words.nbytes + KEPT_FREE:
                raise OSError("the disk is nearly full")
            sums = [_checksum(chunk) for chunk in _chunks(words)]
            write_atomically(path, words.data, b"".join(sums))
        except OSError as fault:
            self._writable = False
            log.warning("Cannot keep packed weights in %s: %s", self._folder.parent, fault)


@cache
def _packers_digest() -> bytes:
    """Taken once: an upgrade changes the files, but not the code that is running."""
    backends = Path(__file__).parent.parent
    patterns = ("checkpoint/**/*.py", "embedding/*.py", "models/*.py", "vision/*.py")
    packers = [path for pattern in patterns for path in backends.glob(pattern)]
    packers += [backends / "cpu" / name for name in ("panels.py", "quant_layout.py")]
    return code_digest(packers)


def _stripes(words: int, readers: int) -> list[slice]:
    """Runs of whole chunks, at most one for each reader."""
    chunks = -(-words // CHUNK_WORDS)
    count = max(1, min(readers, chunks // MIN_STRIPE_CHUNKS))
    edges = [chunks * index // count * CHUNK_WORDS for index in range(count + 1)]
    return [slice(start, stop) for start, stop in pairwise(edges)]


def _read_stripe(path: Path, words: NDArray[np.uint32], stripe: slice) -> bytes:
    """Returns the checksums of what it read."""
    sums = []
    with path.open("rb", buffering=0) as file:
        file.seek(stripe.start * words.itemsize)
        for chunk in _chunks(words[stripe]):
            file.readinto(chunk.data)
            sums.append(_checksum(chunk))
    return b"".join(sums)


def _chunks(words: NDArray[np.uint32]) -> Iterator[NDArray[np.uint32]]:
    for start in range(0, len(words), CHUNK_WORDS):
        yield words[start : start + CHUNK_WORDS]


def _checksum(chunk: NDArray[np.uint32]) -> bytes:
    """A plain sum: it only has to catch accidents, and must run at the speed of memory."""
    total = int(chunk.sum(dtype=np.uint32))
    return b"\x01" + total.to_bytes(4)  # the first byte keeps a file of zeros from passing


def _prune(root: Path) -> None:
    total = 0
    for folder in sorted(root.iterdir(), key=lambda folder: -folder.stat().st_mtime):
        total += sum(entry.stat().st_size for entry in folder.iterdir())
        if total > MAX_BYTES:
            shutil.rmtree(folder, ignore_errors=True)
