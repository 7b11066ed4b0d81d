"""The ops in MLX, for the segments of one pass. They only build a graph."""

from collections.abc import Hashable, Sequence
from functools import partial

import mlx.core as mx
import numpy as np

from backends.mlx.activations import ACTIVATIONS, activate_gated
from backends.mlx.attention import BatchAttention
from backends.mlx.encoder_attention import EncoderAttention
from backends.mlx.experts import BatchExperts
from backends.mlx.kernels.launch import Kernels
from backends.mlx.matrix import Dense, Matrix, Packed
from backends.mlx.recurrent import BatchRecurrence
from backends.mlx.rope import Rotation
from backends.ops.masks import mask_cache_key
from backends.ops.protocol import (
    Activation,
    Attention,
    Convolution,
    DeltaRule,
    Experts,
    LayerNorm,
    RmsNorm,
    Segment,
)
from backends.ops.rope import QueryScale, Rope
from backends.ops.uncached import can_be_batched, kept


class MlxOps:
    """MLX's products and attention round by the batch, so an invariant pass takes our kernels.

    Its other ops here treat each row alike, however many there are.
    """

    def __init__(
        self,
        segments: Sequence[Segment],
        states: list[mx.array],
        kernels: Kernels | None,
        *,
        invariant: bool,
    ) -> None:
        self._segments = segments
        self._kernels = kernels
        self._invariant = invariant
        self._rotations: dict[Rope, Rotation] = {}
        self._query_factors: dict[QueryScale, mx.array] = {}
        self._experts = BatchExperts(kernels, invariant=invariant)
        self._recurrence = BatchRecurrence(segments, states, kernels)
        self._batches: dict[Hashable, BatchAttention] = {}

    def linear(self, x: mx.array, matrix: Matrix, *, residual: mx.array | None = None) -> mx.array:
        columns = [self._product(x, part) for part in matrix.parts]
        out = mx.concatenate(columns, 1) if len(columns) > 1 else columns[0]
        if matrix.bias is not None:
            out = out + matrix.bias
        return out if residual is None else out + residual

    def rms_norm(self, x: mx.array, norm: RmsNorm[mx.array]) -> mx.array:
        if x.shape[-1] == len(norm.weight):
            return mx.fast.rms_norm(x, norm.weight, norm.epsilon)
        runs = mx.unflatten(x, -1, (-1, len(norm.weight)))
        return mx.fast.rms_norm(runs, norm.weight, norm.epsilon).flatten(-2)

    def layer_norm(self, x: mx.array, norm: LayerNorm[mx.array]) -> mx.array:
        return mx.fast.layer_norm(x, norm.weight, norm.bias, norm.epsilon)

    def add(self, x: mx.array, y: mx.array, *, scale: float = 1.0) -> mx.array:
        return x + (y if scale == 1 else y * scale)

    def scale(self, x: mx.array, factor: float) -> mx.array:
        return x * factor

    def softcap(self, x: mx.array, cap: float) -> mx.array:
        return mx.tanh(x / cap) * cap

    def clamp(self, x: mx.array, low: float, high: float) -> mx.array:
        return mx.clip(x, low, high)

    def activate(self, x: mx.array, activation: Activation, *, gated: bool) -> mx.array:
        if not gated:
            return ACTIVATIONS[activation](x)
        gates, up = mx.split(x, 2, 1)
        return activate_gated(gates, up, activation)

    def gate(self, x: mx.array, gates: mx.array, activation: Activation) -> mx.array:
        if gates.shape == x.shape:
            return activate_gated(gates, x, activation)
        runs = mx.unflatten(x, 1, (gates.shape[1], -1))
        return activate_gated(gates[..., None], runs, activation).flatten(1)

    def columns(self, x: mx.array, start: int, stop: int) -> mx.array:
        return x[:, start:stop]

    def experts(
        self,
        x: mx.array,
        logits: mx.array,
        experts: Experts[Matrix, mx.array],
        *,
        residual: mx.array | None = None,
    ) -> mx.array:
        return self._experts(x, logits, experts, residual)

    def convolve(self, x: mx.array, convolution: Convolution[mx.array]) -> mx.array:
        return self._recurrence.convolve(x, convolution)

    def delta_rule(self, qkv: mx.array, ba: mx.array, rule: DeltaRule[mx.array]) -> mx.array:
        return self._recurrence.delta_rule(qkv, ba, rule)

    def self_attention(self, qkv: mx.array, attention: Attention[mx.array]) -> mx.array:
        heads = _by_head(qkv, attention)
        if can_be_batched(self._segments, attention):
            return self._encoder_attention(heads, attention)
        batch = self._batch(attention)
        if attention.queries_only:
            queries = self._rotated(self._normed(heads, attention.query_norm), attention)
        else:
            queries, keys, values = self._queries_keys_values(heads, attention)
            batch.write(keys, values, attention)
        return batch.attend(self._scaled(queries, attention.query_scale), attention)

    def write_kv(self, kv: mx.array, attention: Attention[mx.array]) -> None:
        keys, values = mx.split(_by_head(kv, attention), 2, 1)
        self._batch(attention, cross=True).write(keys, values, attention)

    def cross_attention(self, queries: mx.array, attention: Attention[mx.array]) -> mx.array:
        return self._batch(attention, cross=True).attend(_by_head(queries, attention), attention)

    def _product(self, x: mx.array, part: Dense | Packed) -> mx.array:
        if self._kernels and self._invariant:
            return self._kernels.product(x, part)
        return part.product(x)

    def _encoder_attention(self, heads: mx.array, attention: Attention[mx.array]) -> mx.array:
        queries, keys, values = self._queries_keys_values(heads, attention)
        build = partial(EncoderAttention, self._segments, attention)
        attend = kept(self._segments, (EncoderAttention, mask_cache_key(attention)), build)
        return attend(self._scaled(queries, attention.query_scale), keys, values, attention.scale)

    def _queries_keys_values(
        self, heads: mx.array, attention: Attention[mx.array]
    ) -> tuple[mx.array, mx.array, mx.array]:
        queries, keys, values = _split_qkv(heads, attention)
        if attention.query_norm or attention.key_norm:
            queries = self._rotated(self._normed(queries, attention.query_norm), attention)
            keys = self._rotated(self._normed(keys, attention.key_norm), attention)
        else:  # one launch turns all the heads; to leave out the values, MLX would copy the rest
            queries, keys, _ = _split_qkv(self._rotated(heads, attention), attention)
        return queries, keys, self._normed(values, attention.value_norm)

    def _scaled(self, queries: mx.array, scale: QueryScale | None) -> mx.array:
        if scale is None or all(segment.end <= scale.period for segment in self._segments):
            return queries  # every factor is 1
        if scale not in self._query_factors:
            factors = np.concatenate([scale.factors(s.position, s.count) for s in self._segments])
            self._query_factors[scale] = mx.array(factors[:, None, None], queries.dtype)
        return queries * self._query_factors[scale]

    def _normed(self, heads: mx.array, norm: RmsNorm[mx.array] | None) -> mx.array:
        return self.rms_norm(heads, norm) if norm else heads

    def _rotated(self, heads: mx.array, attention: Attention[mx.array]) -> mx.array:
        rope = attention.rope
        if rope is None:
            return heads
        if rope not in self._rotations:
            build = partial(Rotation, rope, self._segments, invariant=self._invariant)
            self._rotations[rope] = kept(self._segments, (Rotation, rope, heads.dtype), build)
        return self._rotations[rope].apply(heads)

    def _batch(self, attention: Attention[mx.array], *, cross: bool = False) -> BatchAttention:
        key = mask_cache_key(attention)
        if key not in self._batches:
            self._batches[key] = BatchAttention(
                self._segments, attention, self._kernels, cross=cross, invariant=self._invariant
            )
        return self._batches[key]


def _by_head(x: mx.array, attention: Attention[mx.array]) -> mx.array:
    return x.reshape(len(x), -1, attention.heads.dim)


def _split_qkv(heads: mx.array, attention: Attention[mx.array]) -> list[mx.array]:
    first_key = attention.heads.query_heads
    return list(mx.split(heads, [first_key, first_key + attention.heads.kv_heads], 1))
