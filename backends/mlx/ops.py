"""The ops in MLX, for the segments of one pass. They only build a graph."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import accumulate

import mlx.core as mx
from mlx.nn.layers import activations

from backends.mlx.attention import BatchAttention, Rotation
from backends.mlx.matrix import Matrix
from backends.ops.masks import mask_cache_key
from backends.ops.protocol import Activation, Attention, RmsNorm, Segment
from backends.ops.rope import Rope

ACTIVATIONS: Mapping[Activation, Callable[[mx.array], mx.array]] = {
    "silu": activations.silu,
    "gelu_tanh": activations.gelu_approx,
    "relu": activations.relu,
}


class MlxOps:
    def __init__(self, segments: Sequence[Segment]) -> None:
        self._segments = segments
        self._cuts = list(accumulate(segment.count for segment in segments[:-1]))
        self._rotations: dict[Rope, Rotation] = {}
        self._batches: dict[Hashable, BatchAttention] = {}

    def linear(self, x: mx.array, matrix: Matrix, *, residual: mx.array | None = None) -> mx.array:
        columns = [part.product(x) for part in matrix.parts]
        out = mx.concatenate(columns, 1) if len(columns) > 1 else columns[0]
        if matrix.bias is not None:
            out = out + matrix.bias
        return out if residual is None else out + residual

    def rms_norm(self, x: mx.array, norm: RmsNorm[mx.array]) -> mx.array:
        return mx.fast.rms_norm(x, norm.weight, norm.epsilon)

    def add(self, x: mx.array, y: mx.array, *, scale: float = 1.0) -> mx.array:
        return x + (y if scale == 1 else y * scale)

    def scale(self, x: mx.array, factor: float) -> mx.array:
        return x * factor

    def softcap(self, x: mx.array, cap: float) -> mx.array:
        return mx.tanh(x / cap) * cap

    def activate(self, x: mx.array, activation: Activation, *, gated: bool) -> mx.array:
        if not gated:
            return ACTIVATIONS[activation](x)
        gate, up = mx.split(x, 2, 1)
        return ACTIVATIONS[activation](gate) * up

    def self_attention(self, qkv: mx.array, attention: Attention[mx.array]) -> mx.array:
        heads = attention.heads
        cuts = [heads.query_heads, heads.query_heads + heads.kv_heads]
        queries, keys, values = mx.split(qkv.reshape(len(qkv), -1, heads.dim), cuts, 1)
        if attention.query_norm:
            queries = self.rms_norm(queries, attention.query_norm)
        if attention.key_norm:
            keys = self.rms_norm(keys, attention.key_norm)
        batch = self._batch(attention)
        batch.write(self._rotated(keys, attention), self._by_segment(values, heads.dim), attention)
        return batch.attend(self._rotated(queries, attention), attention)

    def write_kv(self, kv: mx.array, attention: Attention[mx.array]) -> None:
        keys, values = (self._by_segment(x, attention.heads.dim) for x in mx.split(kv, 2, 1))
        self._batch(attention, cross=True).write(keys, values, attention)

    def cross_attention(self, queries: mx.array, attention: Attention[mx.array]) -> mx.array:
        batch = self._batch(attention, cross=True)
        return batch.attend(self._by_segment(queries, attention.heads.dim), attention)

    def _by_segment(self, x: mx.array, dim: int) -> list[mx.array]:
        """From [rows, heads * dim] to [1, heads, count, dim] for each segment."""
        heads = x.reshape(1, len(x), -1, dim).transpose(0, 2, 1, 3)
        return list(mx.split(heads, self._cuts, 2)) if self._cuts else [heads]

    def _rotated(self, x: mx.array, attention: Attention[mx.array]) -> list[mx.array]:
        heads = self._by_segment(x, attention.heads.dim)
        rope = attention.rope
        if rope is None:
            return heads
        if rope not in self._rotations:
            self._rotations[rope] = Rotation(rope, self._segments)
        return self._rotations[rope].apply(heads)

    def _batch(self, attention: Attention[mx.array], *, cross: bool = False) -> BatchAttention:
        key = mask_cache_key(attention)
        if key not in self._batches:
            self._batches[key] = BatchAttention(self._segments, attention, cross=cross)
        return self._batches[key]
