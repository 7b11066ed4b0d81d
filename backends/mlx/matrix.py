"""Weights as MLX arrays. Quantised ones stay packed."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, cast

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

from backends.checkpoint.quantisation.formats import Blocks
from backends.checkpoint.quantisation.mlx_affine import AffineTensor
from backends.checkpoint.tensors import BFLOAT16, Tensor
from backends.mlx.packing import bits_and_group, pack


@dataclass(frozen=True)
class Dense:
    weight: mx.array

    def rows(self, indices: mx.array) -> mx.array:
        return self.weight[indices]

    def product(self, x: mx.array) -> mx.array:
        return x @ self.weight.T


@dataclass(frozen=True)
class Packed:
    arrays: Sequence[mx.array]  # codes, scales, biases
    bits: int
    group: int

    def rows(self, indices: mx.array) -> mx.array:
        codes, scales, biases = (array[indices] for array in self.arrays)
        return mx.dequantize(codes, scales, biases, self.group, self.bits)

    def product(self, x: mx.array) -> mx.array:
        codes, scales, biases = self.arrays
        return mx.quantized_matmul(x, codes, scales, biases, True, self.group, self.bits)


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
    if isinstance(first, AffineTensor):
        parts = zip(*(cast(AffineTensor, tensor).parts for tensor in tensors), strict=True)
        codes, scales, biases = map(_stacked, parts)
        arrays = [codes, scales.astype(dtype), biases.astype(dtype)]
    else:
        arrays = pack((cast(Blocks, chunk) for t in tensors for chunk in t.chunks()), dtype)
    mx.eval(arrays)
    return Packed(arrays, *bits_and_group(first))


def _stacked(tensors: Sequence[Tensor]) -> mx.array:
    return mx.concatenate([upload(np.concatenate(list(tensor.chunks()))) for tensor in tensors])
