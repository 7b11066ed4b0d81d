"""Finds a model's files, in a folder or on the hub. Only the files that are needed are fetched."""

import glob
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub import errors

from backends.protocol import LoadError

WEIGHTS = "model.safetensors"
WEIGHT_INDEX = "model.safetensors.index.json"
TOKENIZER_FILES = (
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.json",
    "merges.txt",
    "vocab.txt",
    "tokenizer.model",
    "spiece.model",
    "sentencepiece.bpe.model",
    "source.spm",
    "target.spm",
    "chat_template.jinja",
)
_SMALL_FILES = ("config.json", "generation_config.json", WEIGHT_INDEX, *TOKENIZER_FILES)


class ModelFiles:
    def __init__(self, model: str, revision: str | None = None) -> None:
        self._model = model
        self._revision = revision
        local = Path(model).expanduser()
        self.on_hub = not local.exists()
        if not self.on_hub and revision is not None:
            raise LoadError("--revision applies to hub models, and this one is on disk")
        if self.on_hub and model.startswith((".", "/", "~")):
            raise LoadError("there is no such file or folder")
        self.folder = (self._cached() or self._download()) if self.on_hub else local.absolute()

    def safetensors(self) -> list[Path]:
        names = [WEIGHTS]
        if (self.folder / WEIGHT_INDEX).exists():
            names = sorted(set(read_json(self.folder / WEIGHT_INDEX)["weight_map"].values()))
        missing = self._fetch(names)
        if missing == [WEIGHTS]:
            raise LoadError(
                f"it has no {WEIGHTS}. Pickled weights are not read; if the hub has safetensors "
                "on another branch, name it with --revision (such as refs/pr/1)"
            )
        if missing:
            raise LoadError(f"the shard {missing[0]} is missing")
        return [self.folder / name for name in names]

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
        has_tokenizer = any((folder / name).exists() for name in TOKENIZER_FILES)
        return folder if has_tokenizer and (folder / "config.json").exists() else None

    def _snapshot(self, names: Sequence[str], *, local_files_only: bool = False) -> Path:
        folder = huggingface_hub.snapshot_download(
            self._model,
            revision=self._revision,
            allow_patterns=[glob.escape(name) for name in names],
            local_files_only=local_files_only,
        )
        return Path(folder)

    def _download(self, *weights: str) -> Path:
        try:
            return self._snapshot([*_SMALL_FILES, *weights])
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
