"""The models that are already in the Hugging Face cache."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import constants

from backends.checkpoint.hub.files import PART, WEIGHT_INDEX, WEIGHTS, read_json
from backends.protocol import LoadError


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
    kind = "translation" if config.get("is_encoder_decoder") else "chat"
    kind = "embedding" if (folder / "modules.json").exists() else kind
    for path in sorted(folder.rglob("*.gguf")):
        if not PART.search(path.name) or "-00001-of-" in path.name:
            parts = path.parent.glob(PART.sub("-*", path.name))
            tag = re.split(r"[-.]", PART.sub("", path.name).removesuffix(".gguf"))[-1]
            yield CachedModel(f"{name}:{tag}", path, sum(p.stat().st_size for p in parts), kind)

    shards = {WEIGHTS}
    if (folder / WEIGHT_INDEX).exists():
        shards = set(read_json(folder / WEIGHT_INDEX)["weight_map"].values())
    heads = " ".join(config.get("architectures") or ["ForCausalLM"])
    generates = re.search("ForCausalLM|LMHead|ForConditionalGeneration|MTModel", heads)
    if config and (generates or kind == "embedding") and all((folder / s).exists() for s in shards):
        yield CachedModel(name, folder, sum((folder / s).stat().st_size for s in shards), kind)
