"""What a model may ask of a device.

The tokens of all spans are the rows of one matrix; only attention tells the spans apart.

Each device has its own types for rows, matrices and vectors, and mypy checks it against these
protocols with those types. Models see the opaque classes below instead, so they can do nothing
with such a value but pass it to an op.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Generic, Literal, Protocol, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray
from typing_extensions import TypeVar

from backends.cache.kv_cache import KvCache
from backends.cache.store import PageStore
from backends.checkpoint.tensors import Tensor
from backends.ops.rope import Rope
from backends.protocol import PendingToken, SamplingParams


class Rows:
    """Activations: [tokens, width]."""


class Matrix:
    """Packed weights, [outputs, inputs], and perhaps a bias."""


class Vector:
    """A small array of floats."""


R = TypeVar("R", default=Rows)
M = TypeVar("M", default=Matrix)
V = TypeVar("V", default=Vector)
V_co = TypeVar("V_co", default=Vector, covariant=True)
M_contra = TypeVar("M_contra", default=Matrix, contravariant=True)

Activation = Literal["silu", "gelu_tanh", "relu"]


@dataclass(frozen=True)
class RmsNorm(Generic[V]):
    weight: V
    epsilon: float


@dataclass(frozen=True)
class Heads:
    query_heads: int
    kv_heads: int
    dim: int


@dataclass(frozen=True)
class PageShape:
    layers: int
    key_heads: int
    dim: int


@dataclass(frozen=True)
class CacheLayer:
    """Where in a cache one layer's keys and values are."""

    group: int
    index: int


@dataclass(frozen=True)
class Attention(Generic[V]):
    heads: Heads
    scale: float
    cache: CacheLayer | None  # None in an encoder, whose rows see only their own segment
    causal: bool = True
    window: int | None = None  # a query sees this many positions, its own among them
    rope: Rope | None = None
    query_norm: RmsNorm[V] | None = None
    key_norm: RmsNorm[V] | None = None
    # [heads, 2 * reach + 1], by key position minus query position, clipped to the reach
    position_bias: V | None = None


@dataclass(frozen=True)
class Segment:
    """The next `count` rows are the tokens of `cache` from `position` on."""

    cache: KvCache
    position: int
    count: int
    invariant: bool = False  # as in its span

    @property
    def end(self) -> int:
        return self.position + self.count


class Ops(Protocol[R, M_contra, V]):
    """No op changes its arguments, except that attention may use up `qkv`."""

    def linear(self, x: R, matrix: M_contra, *, residual: R | None = None) -> R: ...

    def rms_norm(self, x: R, norm: RmsNorm[V]) -> R: ...

    def add(self, x: R, y: R, *, scale: float = 1.0) -> R:
        """x + scale * y"""

    def scale(self, x: R, factor: float) -> R: ...

    def softcap(self, x: R, cap: float) -> R:
        """cap * tanh(x / cap)"""

    def activate(self, x: R, activation: Activation, *, gated: bool) -> R:
        """When gated, the activated first half of each row multiplies the second half."""

    def self_attention(self, qkv: R, attention: Attention[V]) -> R:
        """Norms and rotates queries and keys, writes keys and values to the cache, and attends."""

    def write_kv(self, kv: R, attention: Attention[V]) -> None:
        """Writes an encoder's keys and values, for cross-attention."""

    def cross_attention(self, queries: R, attention: Attention[V]) -> R: ...


# Some layers of a model. Which ops it calls must depend on nothing but the shape of its rows.
Stage: TypeAlias = Callable[[Ops, Rows], Rows]


class Step(Protocol[R, M_contra]):
    """One pass."""

    def embed(self, table: M_contra, tokens: Sequence[int | PendingToken]) -> R: ...

    def run(self, stage: Stage, x: R, segments: Sequence[Segment] = ()) -> R:
        """A device may record the stage's ops once, and replay them for the same shapes."""

    def take(self, x: R, rows: Sequence[int]) -> R: ...

    def sample(self, logits: R, row_params: Sequence[SamplingParams]) -> Sequence[PendingToken]: ...


@dataclass(frozen=True)
class DeviceInfo:
    name: str
    dtype: str
    step_tokens: int
    batch_invariant: bool = False
    supports_overlap: bool = False
    supports_invariant_spans: bool = False


class Device(Protocol[R, M, V_co]):
    @property
    def info(self) -> DeviceInfo: ...

    def matrix(
        self,
        parts: Sequence[Tensor],
        bias: NDArray[np.float32] | None = None,
        *,
        has_outliers: bool = False,
    ) -> M:
        """Stacks the rows of the parts. An input with outliers needs more than 8 bits."""

    def vector(self, values: NDArray[np.float32]) -> V_co: ...

    def page_bytes(self, shape: PageShape) -> int: ...

    def page_store(self, shape: PageShape) -> PageStore: ...

    def step(self) -> AbstractContextManager[Step[R, M]]:
        """When the context ends, all of the step's work has been handed to the device."""


def step_tokens_on(device: str) -> int:
    """A GPU needs more rows to be kept busy, and gets through them sooner."""
    return 256 if device == "cpu" else 1024


def erase_device_types(device: Device[R, M, V]) -> Device:
    """A device as models see it."""
    return cast(Device, device)


def run_stage(stage: Stage, ops: Ops[R, M, V], x: R) -> R:
    """Sound because a model's values all came from the device that it was built on."""
    return cast(R, stage(cast(Ops, ops), cast(Rows, x)))


def token_ids(tokens: Sequence[int | PendingToken]) -> list[int]:
    """For a device that does not run ahead."""
    return [token if isinstance(token, int) else token.wait().token for token in tokens]
