"""Downloads files into the Hugging Face cache.

The hub's client does it all, except what it cannot: it starts an interrupted file again from its
first byte, and only warns of a full disk. So a large file's blob is fetched here first, and the
client then finds it and links to it.
"""

import hashlib
import logging
import re
import shutil
from collections.abc import Sequence
from contextlib import AbstractContextManager, closing, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout
from huggingface_hub import errors, get_hf_file_metadata, hf_hub_download, hf_hub_url
from huggingface_hub.utils import tqdm

from backends.checkpoint.gguf.header import Header, read_streamed_header
from backends.checkpoint.hub.faults import DISK_ADVICE
from backends.checkpoint.hub.ranges import read_ranges
from backends.protocol import LoadError

log = logging.getLogger(__name__)

WORTH_RESUMING = 2**24  # bytes; only of files over 10 MB is the ETag sure to be the SHA-256
_SHA256 = re.compile("[0-9a-f]{64}")


@dataclass(frozen=True)
class _Blob:
    """A large file that the cache lacks."""

    url: str
    size: int
    path: Path  # named by its SHA-256

    @property
    def partial(self) -> Path:
        return self.path.with_suffix(".incomplete")  # as `hf cache prune` knows it

    def missing_bytes(self) -> int:
        with suppress(FileNotFoundError):
            return max(self.size - self.partial.stat().st_size, 0)
        return self.size


def download(repository: str, snapshot: Path, names: Sequence[str]) -> None:
    """Starts only if the disk has room for all of them."""
    blobs: dict[str, _Blob] = {}
    needed = 0
    for name in names:
        url = hf_hub_url(repository, name, revision=snapshot.name)
        metadata = get_hf_file_metadata(url)
        size = metadata.size or 0
        if size < WORTH_RESUMING:
            needed += size
        elif hf_hub_download(repository, name, revision=snapshot.name, dry_run=True).is_cached:
            continue  # another commit or repository has the same file
        elif metadata.etag and _SHA256.fullmatch(metadata.etag):
            blobs[name] = _Blob(url, size, snapshot.parents[1] / "blobs" / metadata.etag)
            _adopt_older_partial(blobs[name])
            needed += blobs[name].missing_bytes()
        else:
            needed += size  # with no checksum, its parts could not be joined safely
    _check_disk_space(needed, snapshot)

    for name in names:
        if name in blobs:
            _fetch_blob(blobs[name], name)
        hf_hub_download(repository, name, revision=snapshot.name)


def fetch_gguf_header(repository: str, snapshot: Path, name: str) -> Header | None:
    """Hangs up once the header has come. None if the hub gives this file only over Xet."""
    url = hf_hub_url(repository, name, revision=snapshot.name)
    size = get_hf_file_metadata(url).size
    if size:
        with suppress(errors.BadRequestError), closing(read_ranges(url, 0, size)) as chunks:
            return read_streamed_header(chunks, name)
    return None


def _adopt_older_partial(blob: _Blob) -> None:
    """Earlier releases gave an unfinished file another suffix."""
    if not blob.partial.exists():
        with suppress(FileNotFoundError):
            blob.path.with_suffix(".partial").rename(blob.partial)


def _check_disk_space(needed: int, snapshot: Path) -> None:
    repository = snapshot.parents[1]
    usage = shutil.disk_usage(repository)
    if usage.total and needed > usage.free:  # some network file systems report no size at all
        raise LoadError(
            f"there is not enough disk space: the download needs {needed / 1e9:,.2f} GB, and "
            f"{repository.parent} has {usage.free / 1e9:,.2f} GB free. {DISK_ADVICE}"
        )


def _fetch_blob(blob: _Blob, name: str) -> None:
    blob.path.parent.mkdir(exist_ok=True)
    with _locked(blob, name):
        if blob.path.exists():
            return
        try:
            digest = _complete_partial(blob, name)
        except errors.BadRequestError:
            log.warning("The hub sends no ranges of %s, so its download cannot be resumed", name)
            blob.partial.unlink()
            return
        if digest != blob.path.name:
            blob.partial.unlink()
            raise LoadError(f"{name} arrived damaged; try again")
        blob.partial.rename(blob.path)


def _locked(blob: _Blob, name: str) -> AbstractContextManager[object]:
    """The client takes the same lock, so that two programs never fetch one file at once."""
    repository = blob.path.parents[1]
    lock = FileLock(repository.parent / ".locks" / repository.name / f"{blob.path.name}.lock")
    try:
        return lock.acquire(blocking=False)
    except Timeout:
        log.warning("Another program is downloading %s; waiting for it", name)
        return lock.acquire()


def _complete_partial(blob: _Blob, name: str) -> str:
    """Returns the SHA-256 of all of it."""
    with blob.partial.open("a+b") as file:
        file.seek(0)
        digest = hashlib.file_digest(file, "sha256")
        done = file.tell()
        # With disable=None there is a bar only on a terminal.
        progress = tqdm(  # type: ignore[no-untyped-call]
            desc=name, initial=done, total=blob.size, unit="B", unit_scale=True, disable=None
        )
        with progress, closing(read_ranges(blob.url, done, blob.size)) as chunks:
            for chunk in chunks:
                file.write(chunk)
                digest.update(chunk)
                progress.update(len(chunk))
    return digest.hexdigest()
