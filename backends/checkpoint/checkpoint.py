"""All that a model's files say, before any device is involved."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from backends.checkpoint.config import Config
from backends.checkpoint.embedding_modules import EmbeddingModule
from backends.checkpoint.hub.files import ModelFiles
from backends.checkpoint.hub.weight_names import OLLAMA_BLOB, has_standard_name
from backends.checkpoint.kind import (
    EMBEDDING,
    RERANK,
    embedder_kind,
    is_encoder_decoder,
    model_kind,
)
from backends.checkpoint.quantisation.quantise import Level
from backends.checkpoint.stores.modelfile import Modelfile
from backends.checkpoint.stores.stored_model import StoredModel
from backends.checkpoint.tensors import Tensors
from backends.checkpoint.tokenizers.load import TokenizerSpec
from backends.system.disk_cache import cached, key_of
from backends.vision.family import VisionFiles


@dataclass(frozen=True)
class Source:
    model: str  # a hub id, a folder, a weight file, or a name of Ollama's or LM Studio's
    revision: str | None = None
    # Each of these is a path, or a name in the model's repository or folder.
    weight_file: str | None = None
    config_file: str | None = None
    tokenizer_file: str | None = None
    mmproj: str | None = None
    quantize: Level | None = None
    allow_pickle: bool = False
    trust_remote_code: bool = False
    max_picture_tokens: int | None = None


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
    mtp_tensors: Tensors = field(default_factory=lambda: Tensors({}))  # of its own draft head
    vision: VisionFiles | None = None
    vision_refusal: str | None = None  # why it takes no pictures, where there is more to say
    mmproj: Path | None = None  # the file that its tower is in, beside GGUF weights
    end_tokens: Sequence[str] = ()  # texts that end a reply in this family, whatever the files say
    embedding_modules: Sequence[EmbeddingModule] = ()  # of a sentence-transformers checkpoint
    sentence_config: Config = field(default_factory=dict)  # its two files of settings, merged
    quantize_refusal: str | None = None  # why it is not quantised, though its source asks for that
    stored: StoredModel | None = None  # if Ollama or LM Studio holds it
    modelfile: Modelfile = field(default_factory=Modelfile)
    template_warning: str | None = None  # how its chat template differs from its Modelfile's
    template_refusal: str | None = None  # why it cannot chat, unless it is given a template

    @property
    def has_standard_weights(self) -> bool:
        """Libraries find the weights by name, and know nothing of --quantize."""
        return has_standard_name(self.weight_files[0]) and not self.source.quantize

    @property
    def tower_files(self) -> list[Path]:
        return [*self.weight_files, self.mmproj] if self.mmproj else self.weight_files

    @property
    def identity(self) -> str:
        return identity_of(self.weight_files, self.config, self.tensors)

    @property
    def is_embedder(self) -> bool:
        """An embedding model or a cross-encoder."""
        return self.kind in (EMBEDDING, RERANK)

    @property
    def kind(self) -> str:
        return model_kind(
            embedder=embedder_kind(self.config, self.embedding_modules, self.sentence_config),
            encoder_decoder=is_encoder_decoder(self.config),
            chat_template=self.tokenizer.chat_template,
        )

    def digest(self) -> str:
        """Unlike `identity`, it is the same for the same contents on any machine."""
        config = {key: value for key, value in self.config.items() if not key.startswith("_")}
        parts = [*map(_file_digest, self.tower_files), repr((config, self.end_ids())).encode()]
        if self.vision:
            parts.append(repr((self.vision.preprocessing, self.vision.max_tokens)).encode())
        return key_of(parts)

    def end_ids(self) -> frozenset[int]:
        """The sources disagree (Phi-4-mini has one id in only one of them), so all count."""
        ids: set[int | None] = set()
        for config in (self.config, self.config.get("text_config") or {}, self.generation_config):
            listed = config.get("eos_token_id")
            ids.update(listed if isinstance(listed, list) else [listed])
        texts = [self.tokenizer.named_tokens.get("eos_token"), *self.end_tokens]
        ids.update(self.tokenizer.tokenizer.token_to_id(text) for text in texts if text)
        return frozenset(token for token in ids if token is not None)


def identity_of(paths: Sequence[Path], config: Config, tensors: Tensors) -> str:
    """Changes whenever the tensors could."""
    stats = [(str(path.resolve()), path.stat()) for path in paths]
    files = [(path, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for path, stat in stats]
    return repr((files, config, [tensor.format for tensor in tensors.values()]))


def _file_digest(path: Path) -> bytes:
    real = path.resolve()
    stat = path.stat()
    if re.fullmatch("[0-9a-f]{64}", real.name):  # the hub's cache names a file by its SHA-256
        return bytes.fromhex(real.name)
    if blob := OLLAMA_BLOB.fullmatch(real.name):
        return bytes.fromhex(blob[1])

    def digest() -> bytes:
        with real.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()

    stamp = f"{real} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}".encode()
    return cached("digests", [stamp], digest) if stat.st_size > 2**24 else digest()
