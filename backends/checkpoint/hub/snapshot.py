"""One commit of a repository on the hub, as a folder in the Hugging Face cache.

Other programs fill the same cache, so any of its files may be missing. The hub is asked only for
what is missing, and only at this commit, so that all files are of one version. A snapshot that is
whole opens without importing the hub's client.
"""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import huggingface_hub

from backends.checkpoint.gguf.header import Header
from backends.checkpoint.hub.cache import NotDownloadedError, cached_listing, cached_snapshot
from backends.checkpoint.hub.folder import (
    ADAPTER_CONFIG,
    CONFIG,
    SMALL_FILES,
    TOKENIZER_SOURCES,
    has_vocabulary,
    names_in,
)
from backends.checkpoint.hub.weight_names import WEIGHT_SUFFIXES
from backends.protocol import LoadError

_PROBE_SECONDS = 5


class Snapshot:
    def __init__(self, repository: str, revision: str | None, *, download: bool) -> None:
        self._repository = repository
        self._revision = revision
        self._may_download = download
        self.fault: LoadError | None = None  # why small files, or the listing, are still missing
        cached = cached_snapshot(repository, revision)
        self.folder = cached or self._download_small_files(revision, "it is not a folder")
        if cached:
            self._complete()
        self.listing = self._cached_listing()  # None if it cannot be had
        if self.listing is None and self.fault is None:
            self._ask_for_listing()

    def lacking(self, names: Iterable[str]) -> list[str]:
        """Those that the hub is known to have, and that are not here."""
        listed = (name for name in names if name in (self.listing or ()))
        return [name for name in listed if not (self.folder / name).exists()]

    def fetch(self, names: Collection[str]) -> None:
        """Downloads those that are not here, of those that the hub has."""
        absent = [name for name in names if not (self.folder / name).exists()]
        if absent and self.listing is None and self.fault:
            raise self.fault
        if wanted := self.lacking(absent):
            with self._online(f"{wanted[0]} is not downloaded"):
                from backends.checkpoint.hub.download import download

                download(self._repository, self.folder, wanted)

    def gguf_header(self, name: str) -> Header | None:
        with self._online(f"{name} is not downloaded"):
            from backends.checkpoint.hub.download import fetch_gguf_header

            return fetch_gguf_header(self._repository, self.folder, name)

    def _cached_listing(self) -> set[str] | None:
        """The hub's client keeps it with each download of a snapshot."""
        if listing := cached_listing(self.folder):
            return listing
        from huggingface_hub.errors import CachedRepoTreeNotFoundError

        with suppress(CachedRepoTreeNotFoundError):  # a later client may keep it in another form
            tree = huggingface_hub.get_cached_repo_tree(self._repository, revision=self.folder.name)
            return {file.path for file in tree}
        return None

    def _ask_for_listing(self) -> None:
        """The client keeps none in a read-only cache, and hides a failure to get one."""
        try:
            with self._online("the list of its files is not downloaded"):
                names = huggingface_hub.list_repo_files(self._repository, revision=self.folder.name)
        except LoadError as fault:
            self.fault = fault
        else:
            self.listing = set(names)

    def _complete(self) -> None:
        """Without the network, the snapshot may do as it is."""
        needed = set(SMALL_FILES)
        if (self.folder / "tokenizer.json").exists():
            needed -= TOKENIZER_SOURCES
        listing = self._cached_listing()
        holds_a_model = _holds_a_model(self.folder)
        if holds_a_model and listing is not None and listing & needed <= names_in(self.folder):
            return
        # A stray file or two is no reason to stay with an old commit.
        revision = self.folder.name if holds_a_model else self._revision
        wanted = "only a part of it is downloaded"
        try:
            self.probe(wanted)
            self.folder = self._download_small_files(revision, wanted)
        except LoadError as fault:
            self.fault = fault

    def probe(self, wanted: str) -> None:
        """The client would wait long for a network that is not there."""
        with self._online(wanted):
            probe_hub(self._repository)

    def _download_small_files(self, revision: str | None, wanted: str) -> Path:
        with self._online(wanted):
            folder = huggingface_hub.snapshot_download(
                self._repository,
                revision=revision,
                # Every repository has this one, and the client complains if no name fits.
                allow_patterns=[*SMALL_FILES, ".gitattributes"],
                local_files_only=False,
            )
        return Path(folder)

    @contextmanager
    def _online(self, wanted: str) -> Iterator[None]:
        if not self._may_download:
            raise NotDownloadedError(f"{wanted}; run `stateroom pull {self._repository}`")
        from backends.checkpoint.hub.faults import hub_faults

        with hub_faults(wanted, self._revision):
            yield


def listing_on_hub(repository: str) -> list[str]:
    """Empty unless the hub would give us its files now. It downloads nothing."""
    from backends.checkpoint.hub.faults import hub_faults

    with suppress(LoadError), hub_faults("it is not listed", None):
        probe_hub(repository)
        return huggingface_hub.list_repo_files(repository)
    return []


def probe_hub(repository: str) -> None:
    """Raises soon if the hub cannot be reached, or will not give this repository."""
    from huggingface_hub.errors import RemoteEntryNotFoundError

    with suppress(RemoteEntryNotFoundError):
        url = huggingface_hub.hf_hub_url(repository, CONFIG)
        huggingface_hub.get_hf_file_metadata(url, timeout=_PROBE_SECONDS)


def _holds_a_model(folder: Path) -> bool:
    """Or the start of one. Another model's config may name its code."""
    names = names_in(folder)
    if any(name.endswith((*WEIGHT_SUFFIXES, ".py")) for name in names):
        return True
    return ADAPTER_CONFIG in names or (CONFIG in names and has_vocabulary(folder))
