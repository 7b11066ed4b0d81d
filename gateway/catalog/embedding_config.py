"""How an embedder or a reranker was trained to be used: its prompts, and the sizes of its vector.

The user's settings come first, then the checkpoint's files, then `templates/embedding.toml`.
"""

import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.resources import files

from backends.checkpoint.checkpoint import Checkpoint
from backends.checkpoint.config import Config
from backends.protocol import LoadError
from gateway.settings import ModelSettings


@dataclass(frozen=True)
class EmbeddingConfig:
    prompts: Mapping[str, str] = field(default_factory=dict)  # by name
    default_prompt: str = ""
    lower_case: bool = False
    normalises: bool = False  # its vectors have length 1
    short_dimensions: Sequence[int] = ()  # the sizes to which a vector may be cut, in order


def embedding_config(
    checkpoint: Checkpoint, settings: ModelSettings, dimensions: int
) -> EmbeddingConfig:
    stated = checkpoint.sentence_config
    prompts = _stated_prompts(stated)
    family: Config = {}
    if checkpoint.kind == "embedding":
        family = _family(checkpoint, prompts)
        if not any(prompts.values()):
            prompts |= family.get("prompts", {})
        if settings.query_prompt is not None:
            prompts["query"] = settings.query_prompt
        if settings.document_prompt is not None:
            prompts["document"] = settings.document_prompt

    short_dimensions: Sequence[int] = range(1, dimensions)
    if not (settings.matryoshka or _takes_any_size(checkpoint.config)):
        short_dimensions = _trained_sizes(checkpoint.config, stated, family, dimensions)
    modules = [module.kind for module in checkpoint.embedding_modules]
    return EmbeddingConfig(
        prompts=prompts,
        default_prompt=prompts.get(stated.get("default_prompt_name", ""), ""),
        lower_case=bool(stated.get("do_lower_case")),
        normalises=modules[-1:] == ["Normalize"],
        short_dimensions=short_dimensions,
    )


def _stated_prompts(stated: Config) -> dict[str, str]:
    prompts = stated.get("prompts") or {}
    if not isinstance(prompts, dict) or not all(
        isinstance(text, str | None) for text in prompts.values()
    ):
        raise LoadError("the prompts in config_sentence_transformers.json must be texts, by name")
    return {name: text or "" for name, text in prompts.items()}


def _family(checkpoint: Checkpoint, prompts: Mapping[str, str]) -> Config:
    names = f"{checkpoint.files.name} {checkpoint.weight_files[0].name}"
    table = (files("templates") / "embedding.toml").read_text(encoding="utf-8")
    families: Mapping[str, Config] = tomllib.loads(table)
    for family in families.values():
        if re.search(family["name"], names, re.IGNORECASE):
            return family
        if "prompts" in family and family["prompts"]["query"] == prompts.get("query"):
            return family
    return {}


def _takes_any_size(config: Config) -> bool:
    return bool(config.get("is_matryoshka")) and not config.get("matryoshka_dimensions")


def _trained_sizes(config: Config, stated: Config, family: Config, full: int) -> Sequence[int]:
    listed = config.get("matryoshka_dimensions")
    if not listed and "smallest" in family:
        return range(family["smallest"], full)
    sizes = {*(listed or family.get("dimensions", ())), stated.get("truncate_dim") or full}
    return sorted(size for size in sizes if size < full)
