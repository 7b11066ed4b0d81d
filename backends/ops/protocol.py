"""What an architecture may ask of a device.

The tokens of all spans are the rows of one matrix; only attention tells the spans apart. The ops
are coarse, so that a device can fuse them and Python makes few calls a layer.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from backends.checkpoint.tensors import Tensor
from backends.ops.rope import RopeTable
from backends.protocol import Choice, Pick

# Each device has its own types for these, and architectures only pass them on.
Rows: TypeAlias = Any  # activations: [tokens, width]
Matrix: TypeAlias = Any  # packed weights: [outputs, inputs], and perhaps a bias
Constant: TypeAlias = Any  # a small array of floats
Layout: TypeAlias = Any  # which rows belong to which store

Activation = Literal["silu", "gelu_tanh", "relu"]


@dataclass(frozen=True)
class Norm:
    """Root-mean-square normalisation."""

    gain: Constant
    epsilon: float


@dataclass(frozen=True)
class Heads:
    queries: int
    keys: int  # also the number of value heads
    dim: int


@dataclass(frozen=True)
class Attention:
    heads: Heads
    scale: float
    causal: bool = True
    window: int | None = None  # a query sees this many positions, its own among them
    query_norm: Norm | None = None
    key_norm: Norm | None = None
    # [heads, 2 * reach + 1], by key position minus query position, clipped to the reach
    distance_bias: Constant | None = None


class Store(Protocol):
    """The keys and values of one request, for all layers."""

    def fork(self, length: int) -> "Store": ...


@dataclass(frozen=True)
class Segment:
    """The next `count` rows are the tokens from `position` on, in `store`."""

    store: Store
    position: int | None  # None for rows that only read the store
    count: int
    rotary: RopeTable | None = None


class Ops(Protocol):
    def linear(
        self, x: Rows, matrix: Matrix, *, norm: Norm | None = None, residual: Rows | None = None
    ) -> Rows: ...

    def activate(self, x: Rows, activation: Activation, *, gated: bool) -> Rows:
        """When gated, the activated first half of each row multiplies the second half."""

    def attend(self, qkv: Rows, layout: Layout, layer: int, attention: Attention) -> Rows:
        """Norms and rotates queries and keys, stores keys and values, and attends."""

    def remember(self, kv: Rows, layout: Layout, layer: int, attention: Attention) -> None:
        """Only stores keys and values."""

    def recall(self, queries: Rows, layout: Layout, layer: int, attention: Attention) -> Rows:
        """Only attends, to all that a store holds."""


# A function of (ops, rows, *layouts) whose calls depend on nothing but their shapes.
Stage: TypeAlias = Callable[..., Rows | None]


class Step(Protocol):
    """One forward pass."""

    def embed(self, table: Matrix, tokens: Sequence[int]) -> Rows: ...

    def lay_out(self, segments: Sequence[Segment]) -> Layout:
        """Makes room in the stores, and drops what they held from each position on."""

    def run(self, stage: Stage, x: Rows, *layouts: Layout) -> Rows:
        """A device may record the stage's calls once, and replay them for the same shapes."""

    def take(self, x: Rows, rows: Sequence[int]) -> Rows: ...

    def choose(self, logits: Rows, picks: Sequence[Pick]) -> None: ...

    def finish(self) -> list[Choice]:
        """Completes the work, and returns the answers to all picks, in order."""


class Device(Protocol):
    name: str
    dtype_name: str
    batch_invariant: bool

    def matrix(
        self,
        parts: Sequence[Tensor],
        bias: NDArray[np.float32] | None = None,
        *,
        spiky_input: bool = False,
    ) -> Matrix:
        """Stacks the rows of the parts. A spiky input has outliers, so it needs over 8 bits."""

    def constant(self, values: NDArray[np.float32]) -> Constant: ...

    def store(self, layers: int, heads: Heads) -> Store: ...

    def store_bytes(self, layers: int, heads: Heads, length: int) -> int: ...

    def begin(self) -> Step: ...
