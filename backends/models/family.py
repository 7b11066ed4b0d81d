"""What a family's module provides."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

from backends.checkpoint.config import Config
from backends.checkpoint.tensors import Tensors
from backends.models.weights import Weights
from backends.ops.protocol import Matrix, Ops, Rows, Stage


class Model(Protocol):
    """Read-only weights, and pure functions of rows. The runner does everything else."""

    @property
    def vocab_size(self) -> int: ...

    @property
    def context_length(self) -> int: ...

    @property
    def embeddings(self) -> Sequence[Matrix]:
        """An embedded token is its rows of all these tables, side by side."""

    @property
    def forward(self) -> Stage:
        """From embedded tokens to hidden rows."""

    @property
    def tail(self) -> Stage | None:
        """Further layers that write no cache, and so run only on the rows that are sampled.

        They get each hidden row, followed by its embedded token.
        """

    @property
    def logits(self) -> Stage: ...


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
    has_experts: bool = False  # some of its files may


@dataclass(frozen=True)
class Family:
    model_type: str  # in config.json
    build: Callable[[Config, Weights], Model]
    supports: Callable[[Config], bool]  # other configs go to the fallback
    defaults: Config = field(default_factory=dict)  # where a config is silent
    default_rope: Config | None = None  # where it has no RoPE settings at all
    gguf: GgufFormat | None = None
    renames: Mapping[str, str] = field(default_factory=dict)  # of tensors: patterns, replacements
    end_tokens: Sequence[str] = ()  # these end a reply even if no file says so
    # Builds the MTP head of this model, which was built from these tensors.
    build_mtp: Callable[[Model, Tensors, Config, Weights], Model] | None = None
    overflows_float16: bool = False
