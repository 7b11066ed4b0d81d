"""The bytes that a model's weights will take on MLX, known before any matrix is read."""

from collections.abc import Sequence
from math import prod
from typing import cast

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

from backends.checkpoint.checkpoint import Checkpoint
from backends.checkpoint.tensors import FLOAT_TYPES, Tensor
from backends.mlx.packing import held_bytes
from backends.models.family import Family
from backends.models.registry import family_config
from backends.models.weights import Weights
from backends.ops.protocol import Device


def family_bytes(checkpoint: Checkpoint, family: Family, dtype: str) -> int:
    """Builds the model without its weights, since files may hold tensors that it does not use."""
    counter = _ByteCounter(getattr(mx, dtype))
    weights = Weights(cast(Device, counter), checkpoint.tensors)
    family.build(family_config(family, checkpoint.config), weights)
    return counter.total


def encoder_bytes(checkpoint: Checkpoint, dtype: str) -> int:
    """An embedder of ours has no spare tensors."""
    return sum(held_bytes(tensor, getattr(mx, dtype)) for tensor in checkpoint.tensors.values())


def mlx_lm_bytes(checkpoint: Checkpoint, dtype: str) -> int:
    """mlx-lm is taken to keep every tensor."""
    total = 0
    for tensor in checkpoint.tensors.values():
        if tensor.quantised or tensor.format in FLOAT_TYPES:
            total += held_bytes(tensor, getattr(mx, dtype))
        else:  # safetensors names other types by their bits, as in U32 and F8_E4M3
            bits = tensor.format.partition("_")[0][1:]
            total += prod(tensor.shape) * (int(bits) if bits.isdigit() else 8) // 8
    return total


class _ByteCounter:
    """The part of a device that building a model needs."""

    def __init__(self, dtype: mx.Dtype) -> None:
        self.total = 0
        self._dtype = dtype

    def matrix(
        self,
        parts: Sequence[Tensor],
        bias: NDArray[np.float32] | None = None,
        *,
        has_outliers: bool = False,
    ) -> None:
        self.total += sum(held_bytes(part, self._dtype) for part in parts)
        if bias is not None:
            self.vector(bias)

    def vector(self, values: NDArray[np.float32], *, float32: bool = False) -> None:
        self.total += values.size * (4 if float32 else self._dtype.size)
