"""The ops in MLX. They only build a graph; `finish` starts it, and waits for nothing."""

from collections.abc import Sequence
from typing import Any

import mlx.core as mx
import numpy as np
from mlx.nn.layers import activations
from numpy.typing import NDArray

from backends.checkpoint.tensors import Tensor
from backends.mlx import sampler
from backends.mlx.attention import Layout, MlxStore
from backends.mlx.matrix import Matrix
from backends.ops.masks import capacity_for
from backends.ops.protocol import Activation, Attention, Heads, Norm, Segment, Stage
from backends.protocol import Pick

ACTIVATIONS: dict[Activation, Any] = {
    "silu": activations.silu,
    "gelu_tanh": activations.gelu_approx,
    "relu": activations.relu,
}


class MlxDevice:
    batch_invariant = False

    def __init__(self, device: str, dtype: str) -> None:
        self.name, self.dtype_name = f"mlx ({device})", dtype
        self.dtype: mx.Dtype = getattr(mx, dtype)

    def matrix(
        self,
        parts: Sequence[Tensor],
        bias: NDArray[np.float32] | None = None,
        *,
        spiky_input: bool = False,
    ) -> Matrix:
        return Matrix(parts, None if bias is None else self.constant(bias), self.dtype)

    def constant(self, values: NDArray[np.float32]) -> mx.array:
        array = mx.array(values).astype(self.dtype)
        mx.eval(array)
        return array

    def store(self, layers: int, heads: Heads) -> MlxStore:
        return MlxStore()

    def store_bytes(self, layers: int, heads: Heads, length: int) -> int:
        return layers * 2 * heads.keys * heads.dim * capacity_for(length) * self.dtype.size

    def begin(self) -> "MlxStep":
        return MlxStep(self.dtype)


class MlxStep:
    def __init__(self, dtype: mx.Dtype) -> None:
        self._dtype = dtype
        self._stores: list[MlxStore] = []
        self._pending: list[sampler.Pending] = []

    def embed(self, table: Matrix, tokens: Sequence[int]) -> mx.array:
        return table.parts[0].rows(sampler.token_ids(tokens))

    def lay_out(self, segments: Sequence[Segment]) -> Layout:
        layout = Layout(segments, self._dtype)
        self._stores += layout.stores
        return layout

    def run(self, stage: Stage, x: mx.array, *layouts: Layout) -> Any:
        return stage(self, x, *layouts)

    def linear(
        self,
        x: mx.array,
        matrix: Matrix,
        *,
        norm: Norm | None = None,
        residual: mx.array | None = None,
    ) -> mx.array:
        out = matrix.apply(_normed(x, norm))
        return out if residual is None else out + residual

    def activate(self, x: mx.array, activation: Activation, *, gated: bool) -> Any:
        if not gated:
            return ACTIVATIONS[activation](x)
        gate, up = mx.split(x, 2, 1)
        return ACTIVATIONS[activation](gate) * up

    def attend(self, qkv: mx.array, layout: Layout, layer: int, attention: Attention) -> mx.array:
        heads = attention.heads
        parts = mx.split(
            qkv.reshape(len(qkv), -1, heads.dim), [heads.queries, heads.queries + heads.keys], 1
        )
        norms = attention.query_norm, attention.key_norm, None
        queries, keys, values = (layout.spans(x, heads.dim) for x in map(_normed, parts, norms))
        layout.write(layout.rotated(keys), values, layer)
        return layout.read(layout.rotated(queries), layer, attention)

    def remember(self, kv: mx.array, layout: Layout, layer: int, attention: Attention) -> None:
        keys, values = (layout.spans(x, attention.heads.dim) for x in mx.split(kv, 2, 1))
        layout.write(keys, values, layer)

    def recall(self, queries: mx.array, layout: Layout, layer: int, attention: Attention) -> Any:
        return layout.read(layout.spans(queries, attention.heads.dim), layer, attention)

    def take(self, x: mx.array, rows: Sequence[int]) -> mx.array:
        return x[mx.array(list(rows))]

    def choose(self, logits: mx.array, picks: Sequence[Pick]) -> None:
        self._pending += sampler.choose(logits, picks)

    def finish(self) -> list[Any]:
        """Returns `Pending` in place of each choice; `Lookahead` reads them."""
        results = {pending.results for pending in self._pending}
        # Without the stores, a prompt's chunks would pile up as one unevaluated graph.
        mx.async_eval([r.array for r in results], [store.layers for store in self._stores])
        return self._pending


def _normed(x: mx.array, norm: Norm | None) -> mx.array:
    return mx.fast.rms_norm(x, norm.gain, norm.epsilon) if norm else x
