"""Finds a model's files, in a folder or on the hub. Only the files that are needed are fetched."""

import glob
import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub import errors

from backends.checkpoint.gguf.header import Header
from backends.checkpoint.hub.weight_names import (
    DEFAULT_TAGS,
    PART,
    WEIGHTS,
    all_parts,
    gguf_models,
    whole_safetensors,
    with_tag,
    without_split_copies,
)
from backends.protocol import LoadError

WEIGHT_INDEX = "model.safetensors.index.json"
PICKLE = "pytorch_model.bin"
PICKLE_INDEX = "pytorch_model.bin.index.json"
VOCABULARY_FILES = (
    "tokenizer.json",
    "tekken.json",
    "vocab.json",
    "merges.txt",
    "vocab.txt",
    "tokenizer.model",
    "spiece.model",
    "sentencepiece.bpe.model",
    "source.spm",
    "target.spm",
)
TOKENIZER_SETTINGS = (
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
)
_SMALL_FILES = (
    "config.json",
    "generation_config.json",
    "adapter_config.json",
    "modules.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
    WEIGHT_INDEX,
    *VOCABULARY_FILES,
    *TOKENIZER_SETTINGS,
)
_PICKLE_HINT = (
    ". Pickled weights need --allow-pickle; if the hub has safetensors on another branch, "
    "name it with --revision (such as refs/pr/1)"
)
_MISTRAL_HINT = (
    ". Mistral's consolidated files cannot be read; take the model in transformers' format, or GGUF"
)


class ModelFiles:
    def __init__(self, model: str, revision: str | None = None) -> None:
        self._model = model
        self._tag = ""
        self._revision = revision
        # Links are not resolved: in the hub's cache they lead to blobs, which have no useful name.
        self._local = Path(os.path.abspath(Path(model).expanduser()))  # noqa: PTH100
        self.on_hub = not self._local.exists()
        self.is_one_file = self._local.is_file()
        if self.on_hub:
            if model.startswith((".", "/", "~")) or model.endswith((".gguf", ".safetensors")):
                raise LoadError("there is no such file or folder")
            self._model, _, self._tag = model.partition(":")
            self.name = model
            self.folder = self._cached_folder() or self._download()
        elif revision is not None:
            raise LoadError("--revision applies to hub models, and this one is on disk")
        elif self.is_one_file:
            self.name = PART.sub("", self._local.name).rsplit(".", 1)[0]
            self.folder = self._local.parent
        else:
            self.name = self._local.name
            self.folder = self._local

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
            if shards := self._safetensors() or (allow_pickle and self._pickles()):
                return self._fetch_shards(shards)
            chosen = self._default_gguf()
        parts = all_parts(chosen)
        if check_gguf and chosen.endswith(".gguf"):
            for header in self._headers_to_download(parts):
                check_gguf(header)
        return [self.find(part) for part in parts]

    def fetch_code(self) -> None:
        if self.on_hub and not any(self.folder.glob("*.py")):
            self._fetch_missing([name for name in self._names() if name.endswith(".py")])

    def _safetensors(self) -> list[str]:
        indexed = indexed_shards(self.folder / WEIGHT_INDEX)
        here = whole_safetensors(names_in(self.folder), indexed)
        # If no set is whole, the index tells which shard is missing.
        shards = here or whole_safetensors(self._names(), indexed)
        return shards or ([] if gguf_models(self._names()) else indexed)

    def _pickles(self) -> list[str]:
        if PICKLE_INDEX in self._names():
            return indexed_shards(self.fetch(PICKLE_INDEX))
        return [PICKLE] if PICKLE in self._names() else []

    def _fetch_shards(self, names: Sequence[str]) -> list[Path]:
        if missing := self._fetch_missing(names):
            raise LoadError(f"the shard {missing[0]} is missing")
        return [self.folder / name for name in names]

    def _default_gguf(self) -> str:
        names = self._names()
        models = without_split_copies(gguf_models(names))
        for tag in DEFAULT_TAGS:
            if with_tag(models, tag):
                return self._gguf_with_tag(tag)
        if self.on_hub and len(models) == 1 and self._listing is not None:
            return models[0]
        if self.on_hub and self._listing is None:
            self._fetch_missing([WEIGHTS])  # it raises with the reason why the hub is silent
        is_mistrals = any(name.startswith("consolidated") for name in names)
        advice = self._gguf_hint() or (_MISTRAL_HINT if is_mistrals else _PICKLE_HINT)
        raise LoadError(f"it has no {WEIGHTS}{advice}")

    def _gguf_with_tag(self, tag: str) -> str:
        fits = with_tag(gguf_models(self._names()), tag)
        if len(fits) > 1:  # an earlier --weight-file has settled which one is meant
            fits = [name for name in fits if (self.folder / name).exists()] or fits
        fits = without_split_copies(fits)
        if len(fits) != 1:
            raise LoadError(f"{len(fits)} of its files fit the tag {tag}{self._gguf_hint()}")
        return fits[0]

    def _headers_to_download(self, parts: Sequence[str]) -> Iterator[Header]:
        from backends.checkpoint.hub.download import fetch_gguf_header

        for part in parts:
            is_here = Path(part).expanduser().is_file() or (self.folder / part).exists()
            if self.on_hub and not is_here and part in self._names():
                with self._hub_faults():
                    header = fetch_gguf_header(self._model, self.folder, part)
                yield header

    def _gguf_hint(self) -> str:
        names = gguf_models(self._names())
        return f". Its GGUF files, for --weight-file: {', '.join(names)}" if names else ""

    def _names(self) -> set[str]:
        """All of the model's files. Without the network, those that are here will do."""
        return {*names_in(self.folder), *(self._listing or ())}

    @cached_property
    def _listing(self) -> list[str] | None:
        """The hub's client keeps it, so a model that was pulled needs no network for it."""
        if not self.on_hub:
            return None
        commit = self.folder.name
        with suppress(errors.CachedRepoTreeNotFoundError):
            kept = huggingface_hub.get_cached_repo_tree(self._model, revision=commit)
            return [file.path for file in kept]
        with suppress(Exception):  # the hub client lets its transport's own errors through
            return list(huggingface_hub.list_repo_files(self._model, revision=commit))
        return None

    def _fetch_missing(self, names: Sequence[str]) -> list[str]:
        """Downloads those that are not here, and returns the names that are still missing."""
        if self.on_hub and not all((self.folder / name).exists() for name in names):
            self._revision = self.folder.name  # the commit, so that all files are of one version
            self._download(*names)
        return [name for name in names if not (self.folder / name).exists()]

    def _cached_folder(self) -> Path | None:
        """A model that is already here starts without the network."""
        try:
            folder = self._snapshot(_SMALL_FILES, local_files_only=True)
        except errors.IncompleteSnapshotError as fault:
            return self._completed(Path(fault.snapshot_path))
        except (errors.LocalEntryNotFoundError, errors.HFValidationError):
            return None
        return folder if _is_usable(folder) else None

    def _completed(self, folder: Path) -> Path | None:
        """A snapshot that lacks some small files. Without the network, it may do as it is."""
        if not _is_usable(folder):
            return None
        self._revision = folder.name
        with suppress(LoadError):
            self._download()
        return folder

    def _snapshot(self, names: Sequence[str], *, local_files_only: bool = False) -> Path:
        folder = huggingface_hub.snapshot_download(
            self._model,
            revision=self._revision,
            allow_patterns=[glob.escape(name) for name in names],
            local_files_only=local_files_only,
        )
        return Path(folder)

    def _download(self, *weights: str) -> Path:
        from backends.checkpoint.hub.download import fetch_blob

        with self._hub_faults():
            for name in weights:
                fetch_blob(self._model, self.folder, name)
            return self._snapshot([*_SMALL_FILES, *weights])

    @contextmanager
    def _hub_faults(self) -> Iterator[None]:
        try:
            yield
        except LoadError:
            raise
        except errors.GatedRepoError as fault:
            raise LoadError(
                "it is gated: accept its terms on huggingface.co, then run `hf auth login`"
            ) from fault
        except errors.RevisionNotFoundError as fault:
            raise LoadError(f"it has no revision {self._revision!r}") from fault
        except (errors.RepositoryNotFoundError, errors.HFValidationError) as fault:
            raise LoadError(
                "it is neither a folder nor a model on huggingface.co "
                "(for a private one, run `hf auth login`)"
            ) from fault
        except Exception as fault:  # the hub client lets its transport's own errors through
            cause = str(fault).strip().partition("\n")[0]
            raise LoadError(
                f"it is not a folder, and huggingface.co did not give it ({cause})"
            ) from fault


def _is_usable(folder: Path) -> bool:
    """Other programs fill the same cache, and may have wanted only a file or two."""
    if (folder / "adapter_config.json").exists():
        return True
    has_vocabulary = any((folder / name).exists() for name in VOCABULARY_FILES)
    has_config = (folder / "config.json").exists()
    return (has_config and has_vocabulary) or bool(gguf_models(names_in(folder)))


def names_in(folder: Path) -> set[str]:
    """Its files and its subfolders' files. Links that lead nowhere are left out."""
    paths = (path for pattern in ("*", "*/*", "*/*/*") for path in folder.glob(pattern))
    return {path.relative_to(folder).as_posix() for path in paths if path.is_file()}


def indexed_shards(index: Path) -> list[str]:
    return sorted(set(read_json(index)["weight_map"].values())) if index.exists() else []


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes(), object_hook=_special_float)
    except OSError as fault:
        raise LoadError(f"cannot read {path}: {fault.strerror}") from fault
    except ValueError as fault:
        raise LoadError(f"{path} is not valid JSON: {fault}") from fault
    if not isinstance(content, dict):
        raise LoadError(f"{path} must hold a JSON object")
    return content


def _special_float(value: dict[str, Any]) -> Any:
    """JSON has no infinity, so transformers 5 writes {"__float__": "Infinity"}."""
    if len(value) == 1 and value.get("__float__") in ("Infinity", "-Infinity", "NaN"):
        return float(value["__float__"])
    return value
