"""What a family's module provides."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

from backends.checkpoint.config import Config
from backends.checkpoint.tensors import Tensors
from backends.models.weights import Weights
from backends.ops.protocol import Matrix, Ops, Rows


class Model(Protocol):
    """Read-only weights, and pure functions of rows. The runner does everything else."""

    @property
    def vocab_size(self) -> int: ...

    @property
    def context_length(self) -> int: ...

    @property
    def embedding(self) -> Matrix: ...

    def forward(self, ops: Ops, x: Rows) -> Rows:
        """From embedded tokens to the last hidden rows."""

    def logits(self, ops: Ops, x: Rows) -> Rows: ...


@runtime_checkable
class EncoderDecoder(Model, Protocol):
    @property
    def decoder_start(self) -> int: ...

    def encode(self, ops: Ops, x: Rows) -> Rows:
        """Reads the embedded source, and writes what cross-attention needs to the cache."""


@dataclass(frozen=True)
class GgufFormat:
    architecture: str
    # From the file's metadata (without the architecture's prefix) and tensors, to the config and
    # the tensors that transformers would have.
    convert: Callable[[Config, Tensors], tuple[Config, Tensors]]


@dataclass(frozen=True)
class Family:
    model_types: Sequence[str]  # in config.json, the wrappers' among them
    build: Callable[[Config, Weights], Model]
    supports: Callable[[Config], bool]  # other configs go to the fallback
    defaults: Config = field(default_factory=dict)  # where a config is silent
    gguf: GgufFormat | None = None
    end_tokens: Sequence[str] = ()  # these end a reply even if no file says so
    overflows_float16: bool = False
