"""What a model may ask of a device.

The tokens of all spans are the rows of one matrix; only attention and the recurrent ops tell
the spans apart.

Each device has its own types for rows, matrices and vectors, and mypy checks it against these
protocols with those types. Models see the opaque classes below instead, so they can do nothing
with such a value but pass it to an op.
"""

import sys
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from math import prod
from typing import ClassVar, Generic, Literal, Protocol, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray
from typing_extensions import TypeVar

from backends.cache.kv_cache import KvCache
from backends.cache.pool import PagePool
from backends.cache.store import PageStore
from backends.checkpoint.tensors import Tensor
from backends.ops.rope import QueryScale, Rope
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

Activation = Literal["silu", "gelu", "gelu_tanh", "relu", "sigmoid", "identity"]


@dataclass(frozen=True)
class RmsNorm(Generic[V]):
    """A row that is wider than the weight is normed in runs of the weight's width."""

    weight: V
    epsilon: float


@dataclass(frozen=True)
class LayerNorm(Generic[V]):
    weight: V
    bias: V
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
    value_norm: RmsNorm[V] | None = None
    query_scale: QueryScale | None = None
    sinks: V | None = None  # for each query head, a score that joins the softmax and has no value
    queries_only: bool = False  # an earlier layer has written the keys and values
    sees_whole_picture: bool = False  # though causal, it looks ahead in a bidirectional segment

    def lookahead(self, *, bidirectional: bool) -> int:
        """How many later positions of its segment a query sees. `window` limits earlier ones."""
        if self.causal:
            return sys.maxsize if bidirectional and self.sees_whole_picture else 0
        return self.window - 1 if self.window else sys.maxsize


@dataclass(frozen=True)
class Routing(Generic[V]):
    """How a row's logits choose its experts. Of equal scores, the lower index wins."""

    experts: int
    top_k: int
    scores: Literal["softmax", "sigmoid"] = "softmax"
    normalise: bool = True  # the chosen scores are divided by their sum
    selection_bias: V | None = None  # added to the scores for the choice alone
    scales: V | None = None  # for each expert, a last factor of its weight


@dataclass(frozen=True)
class ClampedSwiglu:
    """g * sigmoid(alpha * g) * (u + 1), with g at most the limit, and u within plus or minus it."""

    alpha: float
    limit: float


@dataclass(frozen=True)
class Experts(Generic[M, V]):
    """Gated MLPs. Each matrix has one part, which holds its rows expert after expert."""

    routing: Routing[V]
    gate: M
    up: M
    down: M
    activation: Activation | ClampedSwiglu


@dataclass(frozen=True)
class StateArray:
    """Where one float32 array is in a cache's recurrent state. A new state holds garbage."""

    group: int
    index: int
    offset: int  # in floats
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return prod(self.shape)


@dataclass(frozen=True)
class Convolution(Generic[V]):
    """Causal, and for each column by itself. Inputs before position 0 are zeros."""

    taps: int
    weight: V  # [taps, width]; the last tap multiplies the row's own input
    bias: V | None
    activation: Activation
    # [MAX_TENTATIVE + taps - 1, width]: a ring, with the input of position p in row p modulo
    # its length. A pass stores the inputs from `state_end - (taps - 1)` on.
    history: StateArray


@dataclass(frozen=True)
class DeltaRule(Generic[V]):
    """Gated DeltaNet. For each position and value head, with q and k of unit length:

    S *= exp(decay_rate * softplus(a + time_bias))
    S += outer(k, sigmoid(b) * (v - k @ S))
    out = q @ S / sqrt(key_dim)
    """

    key_heads: int
    value_heads: int
    key_dim: int
    value_dim: int
    tiled: bool  # value head h has key head h % key_heads, rather than that of its run of heads
    decay_rates: V
    time_bias: V
    state: StateArray  # [value_heads, key_dim, value_dim]: S, which is zero at position 0
    # [MAX_TENTATIVE, q k v b a]: a ring of the inputs that S has not taken in. A pass replays
    # those from `state_start`, leaves S as it is at `state_end`, and stores those from there on.
    journal: StateArray

    NORM_EPSILON: ClassVar[float] = 1e-6  # added to the sum of the squares of q and of k


@dataclass(frozen=True, eq=False)
class Segment:
    """The next `count` rows are the tokens of `cache` from `position` on."""

    cache: KvCache
    position: int
    count: int
    invariant: bool = False  # as in its span
    replayed: int = 0  # positions before its own that a recurrent state has yet to take in
    tentative: int = 0  # as in its span
    bidirectional: bool = False  # it is one picture's run, as in PictureRun
    # [count, axes]: what RoPE turns each row by, if that is not its position.
    coordinates: NDArray[np.int32] | None = None
    # What a device has built for an encoder's pass that begins with it. See `uncached.kept`.
    kept_tables: dict[Hashable, object] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of_encoder(cls, count: int, coordinates: NDArray[np.int32] | None = None) -> "Segment":
        """One text or picture, for layers that have no cache."""
        return cls(KvCache(PagePool(0), [], [], count), 0, count, coordinates=coordinates)

    def cos_sin(self, rope: Rope) -> NDArray[np.float32]:
        if self.coordinates is None:
            return rope.cos_sin(self.position, self.count, long=self.cache.long_rope)
        return rope.cos_sin_at(self.coordinates)

    @property
    def end(self) -> int:
        return self.position + self.count

    @property
    def state_start(self) -> int:
        """How many positions a recurrent state stands for before the pass."""
        return self.position - self.replayed

    @property
    def state_end(self) -> int:
        """And after it. It may lie before `position`, but not before `state_start`."""
        return self.end - self.tentative


class Ops(Protocol[R, M, V]):
    """No op changes its arguments, except that attention may use up `qkv`."""

    def linear(self, x: R, matrix: M, *, residual: R | None = None) -> R: ...

    def rms_norm(self, x: R, norm: RmsNorm[V]) -> R: ...

    def layer_norm(self, x: R, norm: LayerNorm[V]) -> R: ...

    def add(self, x: R, y: R, *, scale: float = 1.0) -> R:
        """x + scale * y"""

    def scale(self, x: R, factor: float) -> R: ...

    def softcap(self, x: R, cap: float) -> R:
        """cap * tanh(x / cap)"""

    def clamp(self, x: R, low: float, high: float) -> R: ...

    def activate(self, x: R, activation: Activation, *, gated: bool) -> R:
        """When gated, the activated first half of each row multiplies the second half."""

    def gate(self, x: R, gates: R, activation: Activation) -> R:
        """x * activation(gates). If the gates are fewer, each one serves a run of columns."""

    def columns(self, x: R, start: int, stop: int) -> R:
        """It may share x's memory."""

    def experts(self, x: R, logits: R, experts: Experts[M, V], *, residual: R | None = None) -> R:
        """Each row's weighted sum of its own experts. No other expert's weights are read."""

    def convolve(self, x: R, convolution: Convolution[V]) -> R: ...

    def delta_rule(self, qkv: R, ba: R, rule: DeltaRule[V]) -> R:
        """`ba` holds b for each value head, and then a."""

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

    def upload(self, values: NDArray[np.float32]) -> R: ...

    def download(self, x: R) -> NDArray[np.float32]:
        """A compact array of the caller's own."""

    def wait(self, x: R) -> None:
        """Until the rows have been computed. A later step may then take them up."""

    def run(self, stage: Stage, x: R, segments: Sequence[Segment] = ()) -> R:
        """A device may record the stage's ops once, and replay them for the same shapes."""

    def take(self, x: R, rows: Sequence[int]) -> R: ...

    def put(self, x: R, rows: Sequence[int], values: NDArray[np.float32]) -> R:
        """x with these rows replaced. It may use up x."""

    def join(self, parts: Sequence[R]) -> R:
        """Their columns, side by side."""

    def sample(self, logits: R, row_params: Sequence[SamplingParams]) -> Sequence[PendingToken]: ...


@dataclass(frozen=True)
class DeviceInfo:
    name: str
    dtype: str
    step_tokens: int
    batch_invariant: bool = False
    supports_overlap: bool = False
    supports_invariant_spans: bool = False
    quantised_cache: bool = False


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

    def vector(self, values: NDArray[np.float32], *, float32: bool = False) -> V_co:
        """Those of routing and of the recurrent ops are float32, whatever the activations are."""

    def page_bytes(self, shape: PageShape) -> int: ...

    def page_store(self, shape: PageShape) -> PageStore: ...

    def state_store(self, arrays: Sequence[StateArray]) -> PageStore:
        """Each of its pages is one request's recurrent state."""

    def step(self) -> AbstractContextManager[Step[R, M]]:
        """When the context ends, all of the step's work has been handed to the device."""


def step_tokens_on(device: str) -> int:
    """A GPU needs more rows to be kept busy, and gets through them sooner."""
    return 256 if device == "cpu" else 1024


def state_bytes(arrays: Sequence[StateArray]) -> int:
    return 4 * sum(array.size for array in arrays)


def erase_device_types(device: Device[R, M, V]) -> Device:
    """A device as models see it."""
    return cast(Device, device)


def run_stage(stage: Stage, ops: Ops[R, M, V], x: R) -> R:
    """Sound because a model's values all came from the device that it was built on."""
    return cast(R, stage(cast(Ops, ops), cast(Rows, x)))


def token_ids(tokens: Sequence[int | PendingToken]) -> list[int]:
    """For a device that does not run ahead."""
    return [token if isinstance(token, int) else token.wait().token for token in tokens]
