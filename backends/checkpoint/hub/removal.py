"""Removes a repository, or some of its GGUF files, from the Hugging Face cache.

Nothing outside that repository's folder is deleted, except shared blobs that only it used.
"""

import os
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from huggingface_hub import (
    CachedFileInfo,
    CachedRepoInfo,
    DeleteCacheStrategy,
    HFCacheInfo,
    constants,
    scan_cache_dir,
)

from backends.checkpoint.hub.weight_names import (
    PART,
    all_parts,
    gguf_models,
    tag_of,
    with_exact_tag,
    without_split_copies,
)
from backends.protocol import LoadError
from backends.system.cache_usage import bytes_under


class NotCachedError(LoadError):
    """The cache has nothing of that name."""


@dataclass(frozen=True)
class Removal:
    repository: str
    folder: Path
    is_whole: bool
    files: list[str]  # the GGUF models that go; of a whole repository, its other files go too
    size: int  # the bytes that it frees
    strategy: DeleteCacheStrategy

    def execute(self) -> None:
        try:
            self.strategy.execute()
        except OSError as fault:
            raise LoadError(f"Cannot remove {fault.filename}: {fault.strerror}") from fault
        # The hub's client only logs some of its failures.
        for path in (*self.strategy.repos, *self.strategy.blobs):
            if path.exists():
                raise LoadError(f"Cannot remove all of {path}; check who owns it")


def cached_repositories() -> dict[str, Path]:
    """Those with unfinished or damaged downloads too."""
    cache = Path(constants.HF_HUB_CACHE).expanduser().resolve()
    folders = (folder for folder in sorted(cache.glob("models--*")) if folder.is_dir())
    return {each.name.removeprefix("models--").replace("--", "/"): each for each in folders}


def plan_removal(repository: str, tags: Collection[str]) -> Removal:
    """With no tags, all of the repository goes. It deletes nothing yet."""
    repository, folder = _find(repository)
    if folder.is_symlink():
        raise LoadError(f"{folder} is a link to {folder.resolve()}, which is left to you to remove")
    if not os.access(folder, os.W_OK):
        raise LoadError(f"Cannot remove {repository}: you may not write to {folder}")
    try:
        cache = scan_cache_dir(folder.parent)
    except OSError as fault:
        raise LoadError(f"Cannot read {fault.filename}: {fault.strerror}") from fault
    scanned = next((repo for repo in cache.repos if repo.repo_path == folder), None)
    if not tags:
        return _whole(repository, folder, cache, scanned)
    if scanned is None:
        raise LoadError(f"{folder} is damaged, so it can only be removed whole, as {repository}")
    return _tagged(repository, tags, cache, scanned)


def _find(name: str) -> tuple[str, Path]:
    repositories = cached_repositories()
    in_any_case = (each for each in repositories if each.casefold() == name.casefold())
    found = name if name in repositories else next(in_any_case, None)
    if found is None:
        raise NotCachedError(f"{name} is not in the Hugging Face cache")
    return found, repositories[found]


def _whole(
    repository: str, folder: Path, cache: HFCacheInfo, scanned: CachedRepoInfo | None
) -> Removal:
    size = bytes_under(folder)
    files = []
    if scanned:
        files = gguf_models(_names(scanned).values())
        # A fork has the same commits, so only this repository may be searched for them.
        alone = replace(cache, repos=frozenset([scanned]))
        commits = [revision.commit_hash for revision in scanned.revisions]
        size = max(size, alone.delete_revisions(*commits).expected_freed_size)  # with shared blobs
    strategy = DeleteCacheStrategy(
        expected_freed_size=size,
        blobs=frozenset(),
        refs=frozenset(),
        repos=frozenset([folder]),
        snapshots=frozenset(),
        cache_dir=folder.parent,
    )
    return Removal(repository, folder, True, files, size, strategy)


def _tagged(
    repository: str, tags: Collection[str], cache: HFCacheInfo, scanned: CachedRepoInfo
) -> Removal:
    names = _names(scanned)
    models = gguf_models(names.values())
    chosen = sorted({name for tag in tags for name in _with_tag(repository, models, tag)})
    parts = {part for name in chosen for part in all_parts(name)}
    files = [file for file, name in names.items() if name in parts]

    folder = scanned.repo_path
    for file in files:
        if not _lies_in(folder, file.file_path):
            outside = file.file_path.parent.resolve()
            raise LoadError(f"{file.file_name} is in {outside}, so it is left to you to remove")

    # A link may lead to a file of the user's own. Then only the link goes.
    ours = [file for file in files if _lies_in(folder, file.blob_path)]
    strategy = replace(cache.delete_files(*ours), files=frozenset(file.file_path for file in files))
    return Removal(repository, folder, False, chosen, strategy.expected_freed_size, strategy)


def _with_tag(repository: str, models: Collection[str], tag: str) -> list[str]:
    """A load takes the nearest tag. Here, that would remove another file on a second try."""
    fits = with_exact_tag(models, tag) or [name for name in models if _is_named(name, tag)]
    if not fits:
        others = ", ".join(sorted(set(map(tag_of, models)))) or "none"
        raise NotCachedError(f"{repository}:{tag} is not downloaded. Its downloaded tags: {others}")
    if len(without_split_copies(fits)) > 1:
        raise LoadError(
            f"{repository}:{tag} fits {' and '.join(fits)}. "
            "As the tag, give one file's name without .gguf"
        )
    return fits


def _is_named(name: str, tag: str) -> bool:
    """With or without its folder, and the number of its part."""
    stems = [each.removesuffix(".gguf").casefold() for each in (name, PART.sub("", name))]
    return any(tag.casefold() in (stem, PurePosixPath(stem).name) for stem in stems)


def _lies_in(folder: Path, path: Path) -> bool:
    """The path itself may be a link, but no folder above it may lead elsewhere."""
    return path.parent.resolve().is_relative_to(folder)


def _names(scanned: CachedRepoInfo) -> dict[CachedFileInfo, str]:
    """Each file of each commit, with its name in the repository."""
    return {
        file: file.file_path.relative_to(revision.snapshot_path).as_posix()
        for revision in scanned.revisions
        for file in revision.files
    }
