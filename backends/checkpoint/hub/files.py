"""Finds a model's files, in a folder or on the hub. Only the files that are needed are fetched."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path

from backends.checkpoint.gguf.header import Header
from backends.checkpoint.hub.folder import WEIGHT_INDEX, indexed_shards, names_in
from backends.checkpoint.hub.snapshot import Snapshot
from backends.checkpoint.hub.weight_names import (
    DEFAULT_TAGS,
    PART,
    PICKLE,
    WEIGHTS,
    all_parts,
    gguf_models,
    whole_safetensors,
    with_tag,
    without_split_copies,
)
from backends.protocol import LoadError

PICKLE_INDEX = "pytorch_model.bin.index.json"
_PICKLE_HINT = (
    ". Pickled weights need --allow-pickle; if the hub has safetensors on another branch, "
    "name it with --revision (such as refs/pr/1)"
)
_MISTRAL_HINT = (
    ". Mistral's consolidated files cannot be read; take the model in transformers' format, or GGUF"
)


class ModelFiles:
    def __init__(self, model: str, revision: str | None = None, *, download: bool = True) -> None:
        self._tag = ""
        self._snapshot: Snapshot | None = None
        # Links are not resolved: in the hub's cache they lead to blobs, which have no useful name.
        self._local = Path(os.path.abspath(Path(model).expanduser()))  # noqa: PTH100
        self.on_hub = not self._local.exists()
        self.is_one_file = self._local.is_file()
        if self.on_hub:
            if model.startswith((".", "/", "~")) or model.endswith((".gguf", ".safetensors")):
                raise LoadError("there is no such file or folder")
            repository, _, self._tag = model.partition(":")
            self._snapshot = Snapshot(repository, revision, download=download)
            self.name = model
            self.folder = self._snapshot.folder
        elif revision is not None:
            raise LoadError("--revision applies to hub models, and this one is on disk")
        elif self.is_one_file:
            self.name = PART.sub("", self._local.name).rsplit(".", 1)[0]
            self.folder = self._local.parent
        else:
            self.name = self._local.name
            self.folder = self._local

    def names(self) -> set[str]:
        """All of the model's files. If the hub's listing is not known, those that are here."""
        listing = self._snapshot.listing if self._snapshot else None
        return names_in(self.folder) | (listing or set())

    def lacking(self, names: Iterable[str]) -> list[str]:
        """Those that the hub is known to have, and that are not here."""
        return self._snapshot.lacking(names) if self._snapshot else []

    def find(self, name: str) -> Path:
        """A path on this machine, or else a file of the model's."""
        if Path(name).expanduser().is_file():
            return Path(name).expanduser().absolute()
        return self.fetch(name)

    def fetch(self, name: str) -> Path:
        leaves_folder = Path(name).is_absolute() or ".." in Path(name).parts
        if leaves_folder or self._fetch_missing([name]):
            raise LoadError(
                f"{name} is neither a file here nor one of the model's{self._gguf_hint()}"
            )
        return self.folder / name

    def fetch_any(self, names: Iterable[str]) -> None:
        """Like `fetch`, for files that a model need not have."""
        self._fetch_missing(self.lacking(names))

    def fetch_spare_gguf(self, name: str, check: Callable[[Header], None]) -> Path:
        """For a file that a model can start without, so it gives up soon if there is no network."""
        if self._snapshot:
            self._snapshot.probe(f"{name} is not downloaded")
        for header in self._headers_to_download([name]):
            check(header)
        return self.fetch(name)

    def check_listed(self) -> None:
        """A file may only seem not to exist, because the hub could not be asked. Then says why."""
        if self._snapshot and self._snapshot.listing is None and self._snapshot.fault:
            raise self._snapshot.fault

    def weights(
        self,
        chosen: str | None,
        *,
        allow_pickle: bool = False,
        check_gguf: Callable[[Header], None] | None = None,
    ) -> list[Path]:
        """`check_gguf` is given the header of each GGUF file, before any is downloaded."""
        if self._tag and not chosen:
            chosen = self._gguf_with_tag(self._tag)
        if self.is_one_file and not chosen:
            chosen = str(self._local)
        if not chosen:
            if shards := self._shards(allow_pickle):
                return self._fetch_shards(shards)
            chosen = self._default_gguf()
        parts = all_parts(chosen)
        if not Path(chosen).expanduser().is_file():
            if check_gguf and chosen.endswith(".gguf"):
                for header in self._headers_to_download(parts):
                    check_gguf(header)
            self.fetch_any(parts)  # together, so that the disk must have room for all
        return [self.find(part) for part in parts]

    def _shards(self, allow_pickle: bool) -> list[str]:
        """A whole set that is here comes before one that would need the network."""
        indexed = indexed_shards(self.folder / WEIGHT_INDEX)
        here = names_in(self.folder)
        if shards := whole_safetensors(here, indexed):
            return shards
        if allow_pickle and (pickles := self._pickles(here)) and here.issuperset(pickles):
            return pickles

        self.fetch_any([WEIGHT_INDEX])
        indexed = indexed_shards(self.folder / WEIGHT_INDEX)
        names = self.names()
        if shards := whole_safetensors(names, indexed):
            return shards
        if allow_pickle and (pickles := self._pickles(names)):
            return pickles
        return [] if gguf_models(names) else indexed  # the index tells which shard is missing

    def _pickles(self, names: Collection[str]) -> list[str]:
        if PICKLE_INDEX in names:
            return indexed_shards(self.fetch(PICKLE_INDEX))
        return [PICKLE] if PICKLE in names else []

    def _fetch_shards(self, names: Sequence[str]) -> list[Path]:
        if missing := self._fetch_missing(names):
            raise LoadError(f"the shard {missing[0]} is missing")
        return [self.folder / name for name in names]

    def _default_gguf(self) -> str:
        names = self.names()
        models = without_split_copies(gguf_models(names))
        for tag in DEFAULT_TAGS:
            if with_tag(models, tag):
                return self._gguf_with_tag(tag)
        self.check_listed()
        if self.on_hub and len(models) == 1:
            return models[0]
        is_mistrals = any(name.startswith("consolidated") for name in names)
        advice = self._gguf_hint() or (_MISTRAL_HINT if is_mistrals else _PICKLE_HINT)
        raise LoadError(f"it has no {WEIGHTS}{advice}")

    def _gguf_with_tag(self, tag: str) -> str:
        fits = with_tag(gguf_models(self.names()), tag)
        if not fits:
            self.check_listed()
        if len(fits) > 1:  # an earlier --weight-file has settled which one is meant
            fits = [name for name in fits if (self.folder / name).exists()] or fits
        fits = without_split_copies(fits)
        if len(fits) != 1:
            raise LoadError(f"{len(fits)} of its files fit the tag {tag}{self._gguf_hint()}")
        return fits[0]

    def _headers_to_download(self, parts: Sequence[str]) -> Iterator[Header]:
        for part in self.lacking(parts):
            if self._snapshot and (header := self._snapshot.gguf_header(part)):
                yield header

    def _gguf_hint(self) -> str:
        names = gguf_models(self.names())
        return f". Its GGUF files, for --weight-file: {', '.join(names)}" if names else ""

    def _fetch_missing(self, names: Sequence[str]) -> list[str]:
        """Downloads those that are not here, and returns the names that are still missing."""
        if self._snapshot:
            self._snapshot.fetch(names)
        return [name for name in names if not (self.folder / name).exists()]
