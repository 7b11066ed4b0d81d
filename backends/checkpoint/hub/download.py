"""Fetches a large file into the hub's cache so that an interrupted download resumes.

The hub's own client restarts a download in each run. Called after this, it finds the finished
blob and only links to it.
"""

import hashlib
from pathlib import Path

from filelock import FileLock
from huggingface_hub import constants, errors, get_hf_file_metadata, hf_hub_url
from huggingface_hub.file_download import http_get
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status, http_stream_backoff

from backends.checkpoint.gguf.header import Header, read_streamed_header
from backends.protocol import LoadError

WORTH_RESUMING = 2**24  # bytes
_HEADER_CHUNK = 2**20


def fetch_gguf_header(model: str, snapshot: Path, name: str) -> Header:
    """Hangs up once the header has come."""
    url = hf_hub_url(model, name, revision=snapshot.name)
    headers = build_hf_headers()
    timeout = constants.HF_HUB_DOWNLOAD_TIMEOUT
    with http_stream_backoff("GET", url, headers=headers, timeout=timeout) as response:
        hf_raise_for_status(response)
        return read_streamed_header(response.iter_bytes(_HEADER_CHUNK), name)


def fetch_blob(model: str, snapshot: Path, name: str) -> None:
    url = hf_hub_url(model, name, revision=snapshot.name)
    try:
        metadata = get_hf_file_metadata(url)
    except errors.EntryNotFoundError:
        return
    digest = metadata.etag or ""
    size = metadata.size or 0
    is_sha256 = len(digest) == 64 and digest.isalnum()  # without one, nothing can be checked
    if not is_sha256 or size < WORTH_RESUMING:
        return
    repository = snapshot.parent.parent
    blob = repository / "blobs" / digest
    blob.parent.mkdir(exist_ok=True)
    lock = repository.parent / ".locks" / repository.name / f"{digest}.lock"
    with FileLock(lock):
        if not blob.exists():
            _resume(url, name, blob, size)


def _resume(url: str, name: str, blob: Path, size: int) -> None:
    partial = blob.with_suffix(".partial")
    partial.touch()
    with partial.open("r+b") as file:
        done = file.seek(min(partial.stat().st_size, size))
        headers = build_hf_headers()
        http_get(
            url,
            file,
            resume_size=done,
            expected_size=size,
            headers=headers,
            displayed_filename=name,
        )
        file.truncate()
        file.seek(0)
        is_whole = hashlib.file_digest(file, "sha256").hexdigest() == blob.name
    if not is_whole:
        partial.unlink()
        raise LoadError(f"{name} arrived damaged; try again")
    partial.rename(blob)
