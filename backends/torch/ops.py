"""The ops in torch, for the segments of one pass."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from backends.ops.masks import mask_cache_key
from backends.ops.protocol import Activation, Attention, RmsNorm, Segment
from backends.ops.rope import Rope
from backends.torch.attention import BatchAttention, Rotation
from backends.torch.matrix import Matrix

ACTIVATIONS: Mapping[Activation, Callable[[Tensor], Tensor]] = {
    "silu": functional.silu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "relu": functional.relu,
}


class TorchOps:
    def __init__(self, segments: Sequence[Segment]) -> None:
        self._segments = segments
        self._rotations: dict[Rope, Rotation] = {}
        self._batches: dict[Hashable, BatchAttention] = {}

    def linear(self, x: Tensor, matrix: Matrix, *, residual: Tensor | None = None) -> Tensor:
        out = matrix.apply(x)
        return out if residual is None else out.add_(residual)

    def rms_norm(self, x: Tensor, norm: RmsNorm[Tensor]) -> Tensor:
        return functional.rms_norm(x, norm.weight.shape, norm.weight, norm.epsilon)

    def add(self, x: Tensor, y: Tensor, *, scale: float = 1.0) -> Tensor:
        return x.add(y, alpha=scale)

    def scale(self, x: Tensor, factor: float) -> Tensor:
        return x * factor

    def softcap(self, x: Tensor, cap: float) -> Tensor:
        return (x / cap).tanh_().mul_(cap)

    def activate(self, x: Tensor, activation: Activation, *, gated: bool) -> Tensor:
        if not gated:
            return ACTIVATIONS[activation](x)
        gate, up = x.chunk(2, 1)
        return ACTIVATIONS[activation](gate).mul_(up)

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
        if attention.rope:
            self._rotation(attention.rope, qkv).apply(heads[:, :first_value])
        batch = self._batch(attention, qkv)
        batch.write(_keys_and_values(heads[:, first_key:]), attention)
        return batch.attend(queries, attention)

    def write_kv(self, kv: Tensor, attention: Attention[Tensor]) -> None:
        heads = kv.unflatten(1, (-1, attention.heads.dim))
        self._batch(attention, kv, cross=True).write(_keys_and_values(heads), attention)

    def cross_attention(self, queries: Tensor, attention: Attention[Tensor]) -> Tensor:
        heads = queries.unflatten(1, (-1, attention.heads.dim))
        return self._batch(attention, queries, cross=True).attend(heads, attention)

    def _rotation(self, rope: Rope, like: Tensor) -> Rotation:
        if rope not in self._rotations:
            self._rotations[rope] = Rotation(rope, self._segments, like)
        return self._rotations[rope]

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
