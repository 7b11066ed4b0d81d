"""What a model's folder holds: the names of its small files, and how they are read."""

import json
from pathlib import Path
from typing import Any

from backends.protocol import LoadError

CONFIG = "config.json"
ADAPTER_CONFIG = "adapter_config.json"
EMBEDDING_MODULES = "modules.json"
PROCESSOR_CONFIG = "processor_config.json"
IMAGE_PROCESSOR_CONFIG = "preprocessor_config.json"
WEIGHT_INDEX = "model.safetensors.index.json"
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
# A model starts without these, but may then answer differently.
OPTIONAL_SETTINGS = (
    "generation_config.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
    "tekken.json",
    *TOKENIZER_SETTINGS,
)
# tokenizer.json is made from these, so a model needs either it or them.
TOKENIZER_SOURCES = frozenset(VOCABULARY_FILES) - {"tokenizer.json", *OPTIONAL_SETTINGS}
SMALL_FILES = frozenset(
    {CONFIG, ADAPTER_CONFIG, EMBEDDING_MODULES, WEIGHT_INDEX, *VOCABULARY_FILES, *OPTIONAL_SETTINGS}
    | {PROCESSOR_CONFIG, IMAGE_PROCESSOR_CONFIG}
)


def names_in(folder: Path) -> set[str]:
    """Its files and its subfolders' files. Links that lead nowhere are left out."""
    paths = (path for pattern in ("*", "*/*", "*/*/*") for path in folder.glob(pattern))
    return {path.relative_to(folder).as_posix() for path in paths if path.is_file()}


def has_vocabulary(folder: Path) -> bool:
    here = {name for name in VOCABULARY_FILES if (folder / name).exists()}
    return bool(here - {"merges.txt"})


def indexed_shards(index: Path) -> list[str]:
    return sorted(set(read_json(index)["weight_map"].values())) if index.exists() else []


def read_json(path: Path) -> dict[str, Any]:
    content = read_any_json(path)
    if not isinstance(content, dict):
        raise LoadError(f"{path} must hold a JSON object")
    return content


def read_any_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes(), object_hook=_special_float)
    except OSError as fault:
        raise LoadError(f"cannot read {path}: {fault.strerror}") from fault
    except ValueError as fault:
        raise LoadError(f"{path} is not valid JSON: {fault}") from fault


def _special_float(value: dict[str, Any]) -> Any:
    """JSON has no infinity, so transformers 5 writes {"__float__": "Infinity"}."""
    if len(value) == 1 and value.get("__float__") in ("Infinity", "-Infinity", "NaN"):
        return float(value["__float__"])
    return value
