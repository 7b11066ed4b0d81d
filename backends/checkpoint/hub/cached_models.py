"""The models that are already in the Hugging Face cache."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import constants

from backends.checkpoint.hub.files import WEIGHT_INDEX, indexed_shards, names_in, read_json
from backends.checkpoint.hub.weight_names import all_parts, gguf_models, tag_of, whole_safetensors
from backends.protocol import LoadError

_GENERATIVE_HEAD = re.compile("ForCausalLM|LMHead|ForConditionalGeneration|MTModel")


@dataclass(frozen=True)
class CachedModel:
    name: str
    path: Path  # a folder, or a GGUF file
    size: int
    kind: str


def cached_models() -> list[CachedModel]:
    found: list[CachedModel] = []
    for repository in sorted(Path(constants.HF_HUB_CACHE).glob("models--*")):
        name = repository.name.removeprefix("models--").replace("--", "/")
        try:
            commit = (repository / "refs/main").read_text().strip()
            found += _models_in(name, repository / "snapshots" / commit)
        except (OSError, LoadError, KeyError):
            continue  # an interrupted download, or another program's files
    return found


def _models_in(name: str, folder: Path) -> Iterator[CachedModel]:
    config = read_json(folder / "config.json") if (folder / "config.json").exists() else {}
    kind = _kind(folder, config)
    yield from _gguf_models(name, folder, kind)

    shards = whole_safetensors(names_in(folder), indexed_shards(folder / WEIGHT_INDEX))
    can_serve = kind == "embedding" or _generates_text(config)
    if config and can_serve and shards:
        yield CachedModel(name, folder, _total_size(folder / shard for shard in shards), kind)


def _gguf_models(name: str, folder: Path, kind: str) -> Iterator[CachedModel]:
    for file in gguf_models(names_in(folder)):
        parts = [folder / part for part in all_parts(file)]
        if all(part.exists() for part in parts):
            yield CachedModel(f"{name}:{tag_of(file)}", parts[0], _total_size(parts), kind)


def _kind(folder: Path, config: Mapping[str, Any]) -> str:
    if (folder / "modules.json").exists():
        return "embedding"
    return "translation" if config.get("is_encoder_decoder") else "chat"


def _generates_text(config: Mapping[str, Any]) -> bool:
    architectures = config.get("architectures")
    if not architectures:
        return True
    return any(_GENERATIVE_HEAD.search(architecture) for architecture in architectures)


def _total_size(paths: Iterable[Path]) -> int:
    return sum(path.stat().st_size for path in paths)
