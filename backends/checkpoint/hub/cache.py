"""Reads the Hugging Face cache without the hub's client, which is slow to import."""

import json
import re
from contextlib import suppress
from pathlib import Path

from huggingface_hub import constants

from backends.protocol import LoadError

_COMMIT = re.compile("[0-9a-f]{40}")
_LISTING_VERSION = 1


class NotDownloadedError(LoadError):
    """A file is not in the cache, and the hub cannot or may not be asked for it."""


def cached_snapshot(repository: str, revision: str | None) -> Path | None:
    """The folder of a commit, a branch or a tag. Any of its files may be missing."""
    if "--" in repository:  # no name has this, since it stands for the slash
        return None
    cache = Path(constants.HF_HUB_CACHE).expanduser().resolve()
    root = cache / f"models--{repository.replace('/', '--')}"
    commit = revision or "main"
    if not _COMMIT.fullmatch(commit):
        ref = root / "refs" / commit
        commit = ref.read_text().strip() if ref.is_file() else ""
    folder = root / "snapshots" / commit
    return folder if commit and folder.exists() else None


def cached_listing(snapshot: Path) -> set[str] | None:
    """The names of all of a commit's files. None if they are not kept in the form known here."""
    path = snapshot.parents[1] / "trees" / f"{snapshot.name}.json"
    with suppress(OSError, ValueError, KeyError, TypeError):
        tree = json.loads(path.read_bytes())
        if tree["format_version"] == _LISTING_VERSION:
            return set(tree["files"])
    return None


def earlier_snapshots(main: Path) -> list[Path]:
    """Those beside main's that no branch or tag names, the latest download first.

    A program that fetches one file of a newer commit moves main away from a whole model.
    """
    refs = (path for path in (main.parents[1] / "refs").rglob("*") if path.is_file())
    named = {main.name, *(ref.read_text().strip() for ref in refs)}
    unnamed = [folder for folder in main.parent.glob("*") if folder.name not in named]
    return sorted(unnamed, key=lambda folder: folder.stat().st_mtime_ns, reverse=True)
