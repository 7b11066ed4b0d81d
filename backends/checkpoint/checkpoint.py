"""All that a model's files say, before any device is involved."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from backends.checkpoint.files import ModelFiles, read_json
from backends.checkpoint.safetensors_file import open_safetensors
from backends.checkpoint.tensors import Tensors
from backends.checkpoint.tokenizer import TokenizerSpec, load_tokenizer

Config = Mapping[str, Any]


@dataclass(frozen=True)
class Source:
    model: str  # a hub id or a path
    revision: str | None = None


@dataclass(frozen=True)
class Checkpoint:
    name: str
    folder: Path
    config: Config
    generation_config: Config
    tokenizer: TokenizerSpec
    tensors: Tensors

    def end_ids(self) -> frozenset[int]:
        """The sources disagree (Phi-4-mini has one id in only one of them), so all count."""
        ids: set[int | None] = set()
        for config in (self.config, self.config.get("text_config") or {}, self.generation_config):
            listed = config.get("eos_token_id")
            ids.update(listed if isinstance(listed, list) else [listed])
        if end_text := self.tokenizer.named_tokens.get("eos_token"):
            ids.add(self.tokenizer.tokenizer.token_to_id(end_text))
        return frozenset(token for token in ids if token is not None)


def open_checkpoint(source: Source) -> Checkpoint:
    files = ModelFiles(source.model, source.revision)
    config = read_json(files.folder / "config.json")
    generation_file = files.folder / "generation_config.json"
    return Checkpoint(
        name=source.model if files.on_hub else Path(source.model).expanduser().resolve().name,
        folder=files.folder,
        config=config,
        generation_config=read_json(generation_file) if generation_file.exists() else {},
        tensors=open_safetensors(files.safetensors()),
        tokenizer=load_tokenizer(files.folder, config.get("model_type", "")),
    )
