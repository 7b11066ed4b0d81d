"""All that a model's files say, before any device is involved."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from backends.checkpoint.files import ModelFiles, read_json
from backends.checkpoint.lora import ADAPTER_CONFIG, ADAPTER_WEIGHTS, merge_adapter
from backends.checkpoint.mlx_affine import gather_affine
from backends.checkpoint.quantise import Level, quantise_all
from backends.checkpoint.quants import QUANTS
from backends.checkpoint.safetensors_file import open_safetensors
from backends.checkpoint.tensors import Tensors
from backends.checkpoint.tokenizer import TokenizerSpec, load_tokenizer
from backends.disk_cache import cached, key_of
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
    allow_pickle: bool = False
    trust_remote_code: bool = False


@dataclass(frozen=True)
class Checkpoint:
    name: str
    folder: Path
    files: ModelFiles
    source: Source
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
        return (
            any(map(self.weight_files[0].match, ("model*.safetensors", "pytorch_model*.bin")))
            and not requantised
        )

    @property
    def embedding_modules(self) -> list[Any]:
        """Empty unless this is a sentence-transformers checkpoint."""
        path = self.folder / "modules.json"
        return list(json.loads(path.read_bytes())) if path.exists() else []

    @property
    def identity(self) -> str:
        """Changes whenever the tensors could."""
        stats = [(str(path.resolve()), path.stat()) for path in self.weight_files]
        files = [(path, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for path, stat in stats]
        return repr((files, self.config, [tensor.format for tensor in self.tensors.values()]))

    @property
    def kind(self) -> str:
        if self.embedding_modules:
            return "embedding"
        return "translation" if self.config.get("is_encoder_decoder") else "chat"

    def digest(self) -> str:
        """Unlike `identity`, it is the same for the same contents on any machine."""
        config = {key: value for key, value in self.config.items() if not key.startswith("_")}
        return key_of(
            [*map(_file_digest, self.weight_files), repr((config, self.end_ids())).encode()]
        )

    def end_ids(self) -> frozenset[int]:
        """The sources disagree (Phi-4-mini has one id in only one of them), so all count."""
        ids: set[int | None] = set()
        for config in (self.config, self.config.get("text_config") or {}, self.generation_config):
            listed = config.get("eos_token_id")
            ids.update(listed if isinstance(listed, list) else [listed])
        if end_text := self.tokenizer.named_tokens.get("eos_token"):
            ids.add(self.tokenizer.tokenizer.token_to_id(end_text))
        return frozenset(token for token in ids if token is not None)


def _file_digest(path: Path) -> bytes:
    real, stat = path.resolve(), path.stat()
    if re.fullmatch("[0-9a-f]{64}", real.name):  # the hub's cache names a file by its SHA-256
        return bytes.fromhex(real.name)

    def digest() -> bytes:
        with real.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()

    stamp = f"{real} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}".encode()
    return cached("digests", [stamp], digest) if stat.st_size > 2**24 else digest()


def open_checkpoint(source: Source) -> Checkpoint:
    files = ModelFiles(source.model, source.revision)
    if (files.folder / ADAPTER_CONFIG).exists() and not files.is_one_file:
        return _adapted(source, files)
    if source.trust_remote_code:
        files.fetch_code()
    config = read_json(files.find(source.config_file)) if source.config_file else None
    vocabulary = files.find(source.tokenizer_file) if source.tokenizer_file else None
    weights = files.weights(source.weight_file, allow_pickle=source.allow_pickle)
    metadata, tensors = _open_weights(weights, source.allow_pickle)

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
        files=files,
        source=source,
        weight_files=weights,
        config=config,
        generation_config=optional("generation_config.json"),
        tokenizer_config=optional("tokenizer_config.json"),
        tokenizer=tokenizer,
        tensors=quantise_all(tensors, source.quantize) if source.quantize else tensors,
    )


def _adapted(source: Source, files: ModelFiles) -> Checkpoint:
    config, weights = read_json(files.folder / ADAPTER_CONFIG), files.own(ADAPTER_WEIGHTS)
    base_name, revision = config["base_model_name_or_path"], config.get("revision")
    base = open_checkpoint(replace(source, model=base_name, revision=revision, quantize=None))
    tensors = merge_adapter(base.tensors, open_safetensors([weights]), config)
    tokenizer, template = base.tokenizer, files.folder / "chat_template.jinja"
    if (files.folder / "tokenizer.json").exists():
        tokenizer = load_tokenizer(files.folder, base.config.get("model_type", ""))
    elif template.exists():
        tokenizer = replace(tokenizer, chat_template=template.read_text(encoding="utf-8"))
    return replace(
        base,
        name=files.name,
        files=files,
        weight_files=[weights, files.folder / ADAPTER_CONFIG, *base.weight_files],
        tokenizer=tokenizer,
        tensors=quantise_all(tensors, source.quantize) if source.quantize else tensors,
    )


def _open_weights(paths: list[Path], allow_pickle: bool) -> tuple[Config, Tensors]:
    if paths[0].suffix == ".safetensors":
        return {}, open_safetensors(paths)
    if paths[0].suffix in (".bin", ".pt", ".pth"):
        if not allow_pickle:
            raise LoadError(f"{paths[0].name} holds pickled weights, which need --allow-pickle")
        from backends.checkpoint.pickle_file import open_pickles

        return {}, open_pickles(paths)
    from backends.checkpoint.gguf_file import open_gguf

    return open_gguf(paths)
