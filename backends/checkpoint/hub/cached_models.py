"""The models that are already in the Hugging Face cache."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import constants

from backends.checkpoint.hub.files import PART, WEIGHT_INDEX, WEIGHTS, read_json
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

    shards = {WEIGHTS}
    if (folder / WEIGHT_INDEX).exists():
        shards = set(read_json(folder / WEIGHT_INDEX)["weight_map"].values())
    paths = [folder / shard for shard in shards]
    can_serve = kind == "embedding" or _generates_text(config)
    if config and can_serve and all(path.exists() for path in paths):
        yield CachedModel(name, folder, _total_size(paths), kind)


def _gguf_models(name: str, folder: Path, kind: str) -> Iterator[CachedModel]:
    for path in sorted(folder.rglob("*.gguf")):
        is_later_part = PART.search(path.name) and "-00001-of-" not in path.name
        if is_later_part:
            continue
        parts = path.parent.glob(PART.sub("-*", path.name))
        stem = PART.sub("", path.name).removesuffix(".gguf")
        tag = re.split(r"[-.]", stem)[-1]
        yield CachedModel(f"{name}:{tag}", path, _total_size(parts), kind)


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
