"""Fetches a large file into the hub's cache so that an interrupted download resumes.

The hub's client starts again in each run. It finds the finished file, and only links to it.
"""

import hashlib
from pathlib import Path

from filelock import FileLock
from huggingface_hub import errors, get_hf_file_metadata, hf_hub_url
from huggingface_hub.file_download import http_get
from huggingface_hub.utils import build_hf_headers

from backends.protocol import LoadError

WORTH_RESUMING = 2**24  # bytes


def fetch_blob(model: str, snapshot: Path, name: str) -> None:
    url = hf_hub_url(model, name, revision=snapshot.name)
    try:
        metadata = get_hf_file_metadata(url)
    except errors.EntryNotFoundError:
        return
    digest, size = metadata.etag or "", metadata.size or 0
    if len(digest) != 64 or not digest.isalnum() or size < WORTH_RESUMING:
        return  # only a file that is named by its SHA-256 can be checked
    blob = snapshot.parent.parent / "blobs" / digest
    blob.parent.mkdir(exist_ok=True)
    lock = snapshot.parents[2] / ".locks" / snapshot.parents[1].name / f"{digest}.lock"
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
