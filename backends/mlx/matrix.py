"""Weights as MLX arrays. Quantised ones stay packed."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, cast

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

from backends.checkpoint.quantisation.formats import Blocks
from backends.checkpoint.tensors import ALL_QUANTS, BFLOAT16, Tensor
from backends.mlx.packing import Mode, layout_of, pack


@dataclass(frozen=True)
class Dense:
    weight: mx.array

    def rows(self, indices: mx.array) -> mx.array:
        return self.weight[indices]

    def product(self, x: mx.array) -> mx.array:
        return x @ self.weight.T


@dataclass(frozen=True)
class Packed:
    arrays: Sequence[mx.array]  # codes, scales and, in the affine mode, biases
    bits: int
    group: int
    mode: Mode = "affine"
    dtype: mx.Dtype | None = None  # of the activations, which mxfp4's scales do not have

    def rows(self, indices: mx.array) -> mx.array:
        codes, scales, *biases = (array[indices] for array in self.arrays)
        bias = biases[0] if biases else None
        return mx.dequantize(
            codes, scales, bias, self.group, self.bits, self.mode, dtype=self.dtype
        )

    def product(self, x: mx.array) -> mx.array:
        codes, scales, *biases = self.arrays
        bias = biases[0] if biases else None
        return mx.quantized_matmul(x, codes, scales, bias, True, self.group, self.bits, self.mode)


@dataclass(frozen=True)
class Matrix:
    parts: Sequence[Dense | Packed]  # its rows, in runs of one format
    bias: mx.array | None = None


def upload(array: NDArray[Any]) -> mx.array:
    return mx.array(array).view(mx.bfloat16) if array.dtype == BFLOAT16 else mx.array(array)


def runs_of_one_format(tensors: Sequence[Tensor]) -> list[list[Tensor]]:
    return [list(run) for _, run in groupby(tensors, lambda tensor: tensor.format)]


def load_part(tensors: Sequence[Tensor], dtype: mx.Dtype) -> Dense | Packed:
    """Stacks tensors of one format. It evaluates them, since a lazy array is bound to a thread."""
    first = tensors[0]
    if not first.quantised:
        weight = _stacked(tensors).astype(dtype)
        mx.eval(weight)
        return Dense(weight)
    arrays = pack((cast(Blocks, chunk) for t in tensors for chunk in t.chunks()), dtype)
    mx.eval(arrays)
    return Packed(arrays, *layout_of(ALL_QUANTS[first.format]), dtype)


def _stacked(tensors: Sequence[Tensor]) -> mx.array:
    return mx.concatenate([upload(np.concatenate(list(tensor.chunks()))) for tensor in tensors])
