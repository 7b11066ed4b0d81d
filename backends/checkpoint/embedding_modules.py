"""The modules that a sentence-transformers checkpoint lists, and the files of each."""

from dataclasses import dataclass
from pathlib import Path

from backends.checkpoint.hub.files import ModelFiles
from backends.checkpoint.hub.folder import CONFIG, EMBEDDING_MODULES, read_any_json
from backends.checkpoint.hub.weight_names import PICKLE, WEIGHTS
from backends.protocol import LoadError

ENCODER = "Transformer"  # its files are the checkpoint's own


@dataclass(frozen=True)
class EmbeddingModule:
    kind: str
    config_file: Path | None = None
    weight_file: Path | None = None


def embedding_modules(files: ModelFiles, *, allow_pickle: bool) -> list[EmbeddingModule]:
    """Fetches their files. Empty unless this is a sentence-transformers checkpoint."""
    path = files.folder / EMBEDDING_MODULES
    entries = read_any_json(path) if path.exists() else []
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise LoadError(f"{path} must hold a list of modules")
    return [_module(files, entry, allow_pickle) for entry in entries]


def _module(files: ModelFiles, entry: dict[str, str], allow_pickle: bool) -> EmbeddingModule:
    kind = entry["type"].rpartition(".")[2]
    if kind in (ENCODER, "Normalize"):
        return EmbeddingModule(kind)
    if kind not in ("Pooling", "Dense"):
        raise LoadError(f"its sentence-transformers module {kind} is not supported")
    config_file = files.fetch(f"{entry['path']}/{CONFIG}")
    if kind == "Pooling":
        return EmbeddingModule(kind, config_file)
    return EmbeddingModule(kind, config_file, _weights(files, entry["path"], allow_pickle))


def _weights(files: ModelFiles, subfolder: str, allow_pickle: bool) -> Path:
    safetensors = f"{subfolder}/{WEIGHTS}"
    pickle = f"{subfolder}/{PICKLE}"
    names = files.names()
    if safetensors not in names and pickle in names:
        if not allow_pickle:
            raise LoadError(f"{pickle} holds pickled weights, which need --allow-pickle")
        return files.fetch(pickle)
    if allow_pickle and files.lacking([safetensors]) and (files.folder / pickle).exists():
        return files.folder / pickle
    return files.fetch(safetensors)
