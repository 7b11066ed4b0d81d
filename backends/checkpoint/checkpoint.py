"""All that a model's files say, before any device is involved."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from backends.checkpoint.files import ModelFiles, read_json
from backends.checkpoint.mlx_affine import gather_affine
from backends.checkpoint.quantise import Level, quantise_all
from backends.checkpoint.quants import QUANTS
from backends.checkpoint.safetensors_file import open_safetensors
from backends.checkpoint.tensors import Tensors
from backends.checkpoint.tokenizer import TokenizerSpec, load_tokenizer
from backends.protocol import LoadError

Config = Mapping[str, Any]


@dataclass(frozen=True)
class Source:
    model: str  # a hub id, a folder or a weight file
    revision: str | None = None
    # Each of these is a path, or a name in the model's repository or folder.
    weight_file: str | None = None
    config_file: str | None = None
    tokenizer_file: str | None = None
    quantize: Level | None = None


@dataclass(frozen=True)
class Checkpoint:
    name: str
    folder: Path
    weight_files: list[Path]
    config: Config
    generation_config: Config
    tokenizer_config: Config
    tokenizer: TokenizerSpec
    tensors: Tensors

    @property
    def has_standard_weights(self) -> bool:
        """Libraries find the weights by name, and know nothing of --quantize."""
        requantised = any(tensor.format in QUANTS for tensor in self.tensors.values())
        return self.weight_files[0].match("model*.safetensors") and not requantised

    @property
    def identity(self) -> str:
        """Changes whenever the tensors could."""
        stats = [(str(path.resolve()), path.stat()) for path in self.weight_files]
        files = [(path, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for path, stat in stats]
        return repr((files, self.config, [tensor.format for tensor in self.tensors.values()]))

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
    config = read_json(files.find(source.config_file)) if source.config_file else None
    vocabulary = files.find(source.tokenizer_file) if source.tokenizer_file else None
    weights = files.weights(source.weight_file)
    metadata, tensors = _open_weights(weights)

    inner_tokenizer = None
    self_contained = "general.architecture" in metadata
    if self_contained:
        from backends.checkpoint.gguf_dialect import from_llama_cpp
        from backends.checkpoint.gguf_tokenizer import gguf_tokenizer

        inner_config, tensors = from_llama_cpp(metadata, tensors)
        config = config or inner_config
        inner_tokenizer = None if vocabulary else gguf_tokenizer(metadata)

    folder = files.folder
    if config is None:
        folder = next(
            (f for f in (folder, weights[0].parent) if (f / "config.json").exists()), folder
        )
        if not (folder / "config.json").exists():
            raise LoadError(f"there is no config.json in {folder}; give --config-file")
        config = read_json(folder / "config.json")
    config = {"model_type": "t5", **config} if "d_kv" in config else config  # old ones omit it
    if "quantization" in config:
        tensors = gather_affine(tensors, config["quantization"])
    tokenizer = inner_tokenizer or load_tokenizer(folder, config.get("model_type", ""), vocabulary)
    if not tokenizer.chat_template:
        tokenizer = replace(tokenizer, chat_template=metadata.get("tokenizer.chat_template"))

    def optional(name: str) -> Config:
        # What lies beside a lone, complete file may belong to another model.
        unrelated = self_contained and files.is_one_file
        return {} if unrelated or not (folder / name).exists() else read_json(folder / name)

    return Checkpoint(
        name=files.name,
        folder=folder,
        weight_files=weights,
        config=config,
        generation_config=optional("generation_config.json"),
        tokenizer_config=optional("tokenizer_config.json"),
        tokenizer=tokenizer,
        tensors=quantise_all(tensors, source.quantize) if source.quantize else tensors,
    )


def _open_weights(paths: list[Path]) -> tuple[Config, Tensors]:
    if paths[0].suffix == ".safetensors":
        return {}, open_safetensors(paths)
    from backends.checkpoint.gguf_file import open_gguf

    return open_gguf(paths)
