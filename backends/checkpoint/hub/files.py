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
PICKLE, PICKLE_INDEX = "pytorch_model.bin", "pytorch_model.bin.index.json"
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


class ModelFiles:
    def __init__(self, model: str, revision: str | None = None) -> None:
        self._model, self._tag = model, ""
        self._revision = revision
        self._local = local = Path(os.path.abspath(Path(model).expanduser()))  # noqa: PTH100
        self.on_hub, self.is_one_file = not local.exists(), local.is_file()
        if self.on_hub:
            if model.startswith((".", "/", "~")) or model.endswith((".gguf", ".safetensors")):
                raise LoadError("there is no such file or folder")
            self._model, _, self._tag = model.partition(":")
            self.name, self.folder = model, self._cached() or self._download()
        elif revision is not None:
            raise LoadError("--revision applies to hub models, and this one is on disk")
        elif self.is_one_file:  # links are not followed: in the hub's cache they lead to blobs
            self.name, self.folder = PART.sub("", local.name).rsplit(".", 1)[0], local.parent
        else:
            self.name, self.folder = local.name, local

    def find(self, name: str) -> Path:
        """A path on this machine, or else a file of the model's."""
        if Path(name).expanduser().is_file():
            return Path(name).expanduser().absolute()
        return self.own(name)

    def own(self, name: str) -> Path:
        if Path(name).is_absolute() or ".." in Path(name).parts or self._fetch([name]):
            raise LoadError(f"{name} is neither a file here nor one of the model's{self._hint()}")
        return self.folder / name

    def weights(self, chosen: str | None, *, allow_pickle: bool = False) -> list[Path]:
        if self._tag and not chosen:
            chosen = self._tagged()
        if self.is_one_file and not chosen:
            chosen = str(self._local)
        if chosen:
            return [self.find(part) for part in _parts(chosen)]

        names = [WEIGHTS]
        if (self.folder / WEIGHT_INDEX).exists():
            names = sorted(set(read_json(self.folder / WEIGHT_INDEX)["weight_map"].values()))
        missing = self._fetch(names)
        if missing == [WEIGHTS] and allow_pickle:
            names = [PICKLE]
            if not self._fetch([PICKLE_INDEX]):
                names = sorted(set(read_json(self.folder / PICKLE_INDEX)["weight_map"].values()))
            missing = self._fetch(names)
        if missing == [WEIGHTS]:
            raise LoadError(
                f"it has no {WEIGHTS}"
                + (
                    self._hint()
                    or ". Pickled weights need --allow-pickle; if the hub has safetensors on "
                    "another branch, name it with --revision (such as refs/pr/1)"
                )
            )
        if missing:
            raise LoadError(f"the shard {missing[0]} is missing")
        return [self.folder / name for name in names]

    def fetch_code(self) -> None:
        if self.on_hub and not any(self.folder.glob("*.py")):
            listed = huggingface_hub.list_repo_files(self._model, revision=self.folder.name)
            self._fetch([name for name in listed if name.endswith(".py")])

    def _tagged(self) -> str:
        """The GGUF file whose name ends in the tag. One that is here needs no network."""
        pattern = re.compile(
            rf"(^|[-./]){re.escape(self._tag)}(-00001-of-\d+)?\.gguf$", re.IGNORECASE
        )
        here = [str(path.relative_to(self.folder)) for path in self.folder.rglob("*.gguf")]
        names = list(filter(pattern.search, here)) or list(
            filter(pattern.search, self.gguf_names())
        )
        names = [name for name in names if "mmproj" not in name]
        if len(names) != 1:
            raise LoadError(f"{len(names)} of its files fit the tag {self._tag}{self._hint()}")
        return names[0]

    def gguf_names(self) -> list[str]:
        names = {str(path.relative_to(self.folder)) for path in self.folder.glob("*.gguf")}
        if self.on_hub:
            with suppress(Exception):  # without the network, what is already here will do
                names.update(huggingface_hub.list_repo_files(self._model, revision=self._revision))
        return sorted(name for name in names if name.endswith(".gguf"))

    def _hint(self) -> str:
        names = self.gguf_names()
        return f". Its GGUF files, for --weight-file: {', '.join(names)}" if names else ""

    def _fetch(self, names: Sequence[str]) -> list[str]:
        """Returns the names that are nowhere to be had."""
        if self.on_hub and not all((self.folder / name).exists() for name in names):
            self._revision = self.folder.name  # the commit, so that all files are of one version
            self._download(*names)
        return [name for name in names if not (self.folder / name).exists()]

    def _cached(self) -> Path | None:
        """A model that is already here starts without the network."""
        try:
            folder = self._snapshot(_SMALL_FILES, local_files_only=True)
        except (errors.LocalEntryNotFoundError, errors.HFValidationError):
            return None
        # Other programs fill the same cache, and may have wanted only a file or two.
        if not (folder / "config.json").exists():
            is_adapter = (folder / "adapter_config.json").exists()
            return folder if is_adapter or any(folder.rglob("*.gguf")) else None
        return folder if any((folder / name).exists() for name in VOCABULARY_FILES) else None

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


def _parts(name: str) -> list[str]:
    """Any part of a split GGUF file stands for all of them."""
    part = PART.search(name)
    if not part:
        return [name]
    return [PART.sub(f"-{n + 1:05}-of-{part[1]}", name) for n in range(int(part[1]))]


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
