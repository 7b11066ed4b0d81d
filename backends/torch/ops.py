"""The ops in torch, for the segments of one pass."""

from collections.abc import Hashable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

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
from backends.torch import recurrent
from backends.torch.activations import ACTIVATIONS
from backends.torch.attention import BatchAttention, Rotation
from backends.torch.encoder_attention import EncoderAttention
from backends.torch.experts import mix_experts
from backends.torch.matrix import Matrix
from backends.torch.transfer import upload


class TorchOps:
    def __init__(self, segments: Sequence[Segment]) -> None:
        self._segments = segments
        self._rotations: dict[Rope, Rotation] = {}
        self._query_scales: dict[QueryScale, Tensor] = {}
        self._batches: dict[Hashable, BatchAttention] = {}

    def linear(self, x: Tensor, matrix: Matrix, *, residual: Tensor | None = None) -> Tensor:
        out = matrix.apply(x)
        return out if residual is None else out.add_(residual)

    def rms_norm(self, x: Tensor, norm: RmsNorm[Tensor]) -> Tensor:
        runs = x.unflatten(-1, (-1, len(norm.weight)))
        return functional.rms_norm(runs, norm.weight.shape, norm.weight, norm.epsilon).flatten(-2)

    def layer_norm(self, x: Tensor, norm: LayerNorm[Tensor]) -> Tensor:
        return functional.layer_norm(x, norm.weight.shape, norm.weight, norm.bias, norm.epsilon)

    def add(self, x: Tensor, y: Tensor, *, scale: float = 1.0) -> Tensor:
        return x.add(y, alpha=scale)

    def scale(self, x: Tensor, factor: float) -> Tensor:
        return x * factor

    def softcap(self, x: Tensor, cap: float) -> Tensor:
        return (x / cap).tanh_().mul_(cap)

    def clamp(self, x: Tensor, low: float, high: float) -> Tensor:
        largest = torch.finfo(x.dtype).max  # torch refuses a bound that the type cannot hold
        return x.clamp(max(low, -largest), min(high, largest))

    def activate(self, x: Tensor, activation: Activation, *, gated: bool) -> Tensor:
        if not gated:
            return ACTIVATIONS[activation](x)
        gate, up = x.chunk(2, 1)
        return ACTIVATIONS[activation](gate) * up

    def gate(self, x: Tensor, gates: Tensor, activation: Activation) -> Tensor:
        runs = torch.unflatten(x, 1, (gates.shape[1], -1))
        return (runs * ACTIVATIONS[activation](gates)[..., None]).flatten(1)

    def columns(self, x: Tensor, start: int, stop: int) -> Tensor:
        return x[:, start:stop]

    def experts(
        self,
        x: Tensor,
        logits: Tensor,
        experts: Experts[Matrix, Tensor],
        *,
        residual: Tensor | None = None,
    ) -> Tensor:
        out = mix_experts(x, logits, experts)
        return out if residual is None else out.add_(residual)

    def convolve(self, x: Tensor, convolution: Convolution[Tensor]) -> Tensor:
        pairs = zip(self._segments, self._by_segment(x), strict=True)
        results = [recurrent.convolve(segment, own, convolution) for segment, own in pairs]
        return torch.cat(results).to(x.dtype)

    def delta_rule(self, qkv: Tensor, ba: Tensor, rule: DeltaRule[Tensor]) -> Tensor:
        pairs = zip(self._segments, self._by_segment(torch.cat([qkv, ba], 1)), strict=True)
        results = [recurrent.delta_rule(segment, own, rule) for segment, own in pairs]
        return torch.cat(results).to(qkv.dtype)

    def self_attention(self, qkv: Tensor, attention: Attention[Tensor]) -> Tensor:
        heads = qkv.unflatten(1, (-1, attention.heads.dim))
        first_key = attention.heads.query_heads
        first_value = first_key + attention.heads.kv_heads
        queries = heads[:, :first_key]
        if attention.query_norm:
            queries.copy_(self.rms_norm(queries, attention.query_norm))
        if attention.key_norm:
            keys = heads[:, first_key:first_value]
            keys.copy_(self.rms_norm(keys, attention.key_norm))
        if attention.value_norm:
            values = heads[:, first_value:]
            values.copy_(self.rms_norm(values, attention.value_norm))
        if attention.rope:
            self._rotation(attention.rope, qkv).apply(heads[:, :first_value])
        if attention.query_scale:
            queries.mul_(self._query_factors(attention.query_scale, qkv))
        if can_be_batched(self._segments, attention):
            attend = self._encoder_attention(attention, qkv)
            return attend(queries, heads[:, first_key:], attention.scale)
        batch = self._batch(attention, qkv)
        if not attention.queries_only:
            batch.write(_keys_and_values(heads[:, first_key:]), attention)
        return batch.attend(queries, attention)

    def write_kv(self, kv: Tensor, attention: Attention[Tensor]) -> None:
        heads = kv.unflatten(1, (-1, attention.heads.dim))
        self._batch(attention, kv, cross=True).write(_keys_and_values(heads), attention)

    def cross_attention(self, queries: Tensor, attention: Attention[Tensor]) -> Tensor:
        heads = queries.unflatten(1, (-1, attention.heads.dim))
        return self._batch(attention, queries, cross=True).attend(heads, attention)

    def _by_segment(self, x: Tensor) -> Sequence[Tensor]:
        return torch.split(x.float(), [segment.count for segment in self._segments])

    def _query_factors(self, scale: QueryScale, like: Tensor) -> Tensor:
        if scale not in self._query_scales:
            factors = np.concatenate([scale.factors(s.position, s.count) for s in self._segments])
            self._query_scales[scale] = upload(factors[:, None, None], like.device)
        return self._query_scales[scale]

    def _rotation(self, rope: Rope, like: Tensor) -> Rotation:
        if rope not in self._rotations:
            key = (rope, like.device, like.dtype)
            build = partial(Rotation, rope, self._segments, like)
            self._rotations[rope] = kept(self._segments, key, build)
        return self._rotations[rope]

    def _encoder_attention(self, attention: Attention[Tensor], like: Tensor) -> EncoderAttention:
        key = (mask_cache_key(attention), like.device)
        return kept(self._segments, key, partial(EncoderAttention, self._segments, attention, like))

    def _batch(
        self, attention: Attention[Tensor], like: Tensor, *, cross: bool = False
    ) -> BatchAttention:
        key = mask_cache_key(attention)
        if key not in self._batches:
            self._batches[key] = BatchAttention(self._segments, attention, like, cross=cross)
        return self._batches[key]


def _keys_and_values(heads: Tensor) -> Tensor:
    """From [rows, 2 * heads, dim] to [2, heads, rows, dim]."""
    return torch.unflatten(heads, 1, (2, -1)).permute(1, 2, 0, 3)
