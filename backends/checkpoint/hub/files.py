"""Finds a model's files, in a folder or on the hub. Only the files that are needed are fetched."""

import glob
import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub import errors

from backends.protocol import LoadError

WEIGHTS = "model.safetensors"
WEIGHT_INDEX = "model.safetensors.index.json"
PICKLE = "pytorch_model.bin"
PICKLE_INDEX = "pytorch_model.bin.index.json"
VOCABULARY_FILES = (
    "tokenizer.json",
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
PART = re.compile(r"-\d{5}-of-(\d{5})(?=\.gguf$)")
_PICKLE_HINT = (
    ". Pickled weights need --allow-pickle; if the hub has safetensors on another branch, "
    "name it with --revision (such as refs/pr/1)"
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

    def weights(self, chosen: str | None, *, allow_pickle: bool = False) -> list[Path]:
        if self._tag and not chosen:
            chosen = self._gguf_with_tag()
        if self.is_one_file and not chosen:
            chosen = str(self._local)
        if chosen:
            return [self.find(part) for part in _all_parts(chosen)]

        names = [WEIGHTS]
        if (self.folder / WEIGHT_INDEX).exists():
            names = self._shard_names(WEIGHT_INDEX)
        missing = self._fetch_missing(names)
        if missing == [WEIGHTS] and allow_pickle:
            has_index = not self._fetch_missing([PICKLE_INDEX])
            names = self._shard_names(PICKLE_INDEX) if has_index else [PICKLE]
            missing = self._fetch_missing(names)
        if missing == [WEIGHTS]:
            advice = self._gguf_hint() or _PICKLE_HINT
            raise LoadError(f"it has no {WEIGHTS}{advice}")
        if missing:
            raise LoadError(f"the shard {missing[0]} is missing")
        return [self.folder / name for name in names]

    def fetch_code(self) -> None:
        if self.on_hub and not any(self.folder.glob("*.py")):
            listed = huggingface_hub.list_repo_files(self._model, revision=self.folder.name)
            self._fetch_missing([name for name in listed if name.endswith(".py")])

    def _shard_names(self, index: str) -> list[str]:
        return sorted(set(read_json(self.folder / index)["weight_map"].values()))

    def _gguf_with_tag(self) -> str:
        """The GGUF file whose name ends in the tag. One that is here needs no network."""
        pattern = re.compile(
            rf"(^|[-./]){re.escape(self._tag)}(-00001-of-\d+)?\.gguf$", re.IGNORECASE
        )
        here = [str(path.relative_to(self.folder)) for path in self.folder.rglob("*.gguf")]
        names = [name for name in here if pattern.search(name)]
        if not names:
            names = [name for name in self.gguf_names() if pattern.search(name)]
        names = [name for name in names if "mmproj" not in name]
        if len(names) != 1:
            raise LoadError(f"{len(names)} of its files fit the tag {self._tag}{self._gguf_hint()}")
        return names[0]

    def gguf_names(self) -> list[str]:
        names = {str(path.relative_to(self.folder)) for path in self.folder.glob("*.gguf")}
        if self.on_hub:
            with suppress(Exception):  # without the network, what is already here will do
                names.update(huggingface_hub.list_repo_files(self._model, revision=self._revision))
        return sorted(name for name in names if name.endswith(".gguf"))

    def _gguf_hint(self) -> str:
        names = self.gguf_names()
        return f". Its GGUF files, for --weight-file: {', '.join(names)}" if names else ""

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
        except (errors.LocalEntryNotFoundError, errors.HFValidationError):
            return None
        # Other programs fill the same cache, and may have wanted only a file or two.
        if (folder / "config.json").exists():
            is_usable = any((folder / name).exists() for name in VOCABULARY_FILES)
        else:
            is_usable = (folder / "adapter_config.json").exists() or any(folder.rglob("*.gguf"))
        return folder if is_usable else None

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

        try:
            for name in weights:
                fetch_blob(self._model, self.folder, name)
            return self._snapshot([*_SMALL_FILES, *weights])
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


def _all_parts(name: str) -> list[str]:
    """Any part of a split GGUF file stands for all of them."""
    part = PART.search(name)
    if not part:
        return [name]
    total = part[1]
    return [PART.sub(f"-{number:05}-of-{total}", name) for number in range(1, int(total) + 1)]


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except OSError as fault:
        raise LoadError(f"cannot read {path}: {fault.strerror}") from fault
    except ValueError as fault:
        raise LoadError(f"{path} is not valid JSON: {fault}") from fault
    if not isinstance(content, dict):
        raise LoadError(f"{path} must hold a JSON object")
    return content
