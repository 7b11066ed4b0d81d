"""The modules that a sentence-transformers checkpoint lists, and the files of each."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from backends.checkpoint.config import Config
from backends.checkpoint.hub.files import ModelFiles
from backends.checkpoint.hub.folder import CONFIG, EMBEDDING_MODULES, read_any_json, read_json
from backends.checkpoint.hub.weight_names import PICKLE, WEIGHTS
from backends.checkpoint.tensors import Tensor, Tensors
from backends.protocol import LoadError

ENCODER = "Transformer"  # its files are the checkpoint's own
# The settings of the encoder, and those of the whole model, such as its prompts.
SENTENCE_CONFIGS = ("sentence_bert_config.json", "config_sentence_transformers.json")


@dataclass(frozen=True)
class EmbeddingModule:
    kind: str
    config: Config = field(default_factory=dict)
    weight_file: Path | None = None
    tensors: Tensors | None = None  # in place of a file, for weights that lie among the encoder's


FIRST_ROW = EmbeddingModule("Pooling", {"pooling_mode": "cls"})
MEAN = EmbeddingModule("Pooling", {"pooling_mode": "mean"})


def dense_module(weight: Tensor, bias: Tensor | None, activation: str) -> EmbeddingModule:
    """`activation` is the name of a class of torch."""
    tensors = {"linear.weight": weight} | ({"linear.bias": bias} if bias else {})
    config = {"activation_function": f"torch.nn.{activation}"}
    return EmbeddingModule("Dense", config, tensors=Tensors(tensors))


def has_pooling(modules: Sequence[EmbeddingModule]) -> bool:
    return any(module.kind == "Pooling" for module in modules)


def sentence_config(folder: Path) -> Config:
    paths = [folder / name for name in SENTENCE_CONFIGS]
    return {key: v for path in paths if path.exists() for key, v in read_json(path).items()}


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
    config = read_json(files.fetch(f"{entry['path']}/{CONFIG}"))
    if kind == "Pooling":
        return EmbeddingModule(kind, config)
    return EmbeddingModule(kind, config, _weights(files, entry["path"], allow_pickle))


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
