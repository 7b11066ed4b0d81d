"""Weights as MLX arrays. Quantised ones take MLX's packed form: a slope and intercept a group."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

from backends.checkpoint.quantisation.formats import QUANTS, Blocks
from backends.checkpoint.quantisation.mlx_affine import AffineTensor
from backends.checkpoint.tensors import BFLOAT16, Tensor

GROUP = 32


def upload(array: NDArray[Any]) -> mx.array:
    return mx.array(array).view(mx.bfloat16) if array.dtype == BFLOAT16 else mx.array(array)


def _stacked(tensors: Sequence[Tensor]) -> mx.array:
    return mx.concatenate([upload(np.concatenate(list(tensor.chunks()))) for tensor in tensors])


class Dense:
    def __init__(self, tensors: Sequence[Tensor], dtype: mx.Dtype) -> None:
        self.weight = _stacked(tensors).astype(dtype)
        mx.eval(self.weight)  # a lazy array cannot be used on another thread

    def rows(self, indices: mx.array) -> mx.array:
        return self.weight[indices]

    def product(self, x: mx.array) -> mx.array:
        return x @ self.weight.T


class Packed:
    def __init__(self, tensors: Sequence[Any], dtype: mx.Dtype) -> None:
        self._dtype = dtype
        first = tensors[0]
        if isinstance(first, AffineTensor):
            self._bits = first.bits
            self._group = first.group
            codes, *lines = (
                _stacked(part) for part in zip(*(t.parts for t in tensors), strict=True)
            )
            self.arrays = [codes, *(line.astype(dtype) for line in lines)]
        else:
            quant = QUANTS[first.format]
            self._bits = quant.bits if quant.group == GROUP else 8
            self._group = GROUP
            chunks = [_affine(chunk) for tensor in tensors for chunk in tensor.chunks()]
            self.arrays = [mx.array(np.concatenate(part)) for part in zip(*chunks, strict=True)]
        mx.eval(self.arrays)

    def rows(self, indices: mx.array) -> mx.array:
        codes, slopes, intercepts = (array[indices] for array in self.arrays)
        return mx.dequantize(codes, slopes, intercepts, self._group, self._bits).astype(self._dtype)

    def product(self, x: mx.array) -> mx.array:
        codes, slopes, intercepts = self.arrays
        out = mx.quantized_matmul(x, codes, slopes, intercepts, True, self._group, self._bits)
        return out.astype(self._dtype)


class Matrix:
    def __init__(self, tensors: Sequence[Tensor], bias: mx.array | None, dtype: mx.Dtype) -> None:
        self.bias = bias
        self.parts: list[Dense | Packed] = []
        for _, group in groupby(tensors, lambda tensor: tensor.format):
            alike = list(group)
            self.parts.append((Packed if alike[0].quantised else Dense)(alike, dtype))

    def apply(self, x: mx.array) -> mx.array:
        columns = [part.product(x) for part in self.parts]
        out = mx.concatenate(columns, 1) if len(columns) > 1 else columns[0]
        return out if self.bias is None else out + self.bias


def _affine(blocks: Blocks) -> tuple[NDArray[Any], ...]:
    """Exact, with float32 slopes, except for Q6_K: MLX has no groups of 16, so it takes 8 bits."""
    if blocks.quant.group != GROUP:
        return tuple(map(np.array, mx.quantize(mx.array(blocks.floats()), GROUP, 8)))
    bits = blocks.quant.bits
    # A row is one little-endian stream of bits, so eight codes fill `bits` bytes.
    eights = blocks.codes.reshape(-1, 8)
    words = sum(eights[:, place].astype("<u8") << place * bits for place in range(8))
    stream = np.ascontiguousarray(np.asarray(words).view(np.uint8).reshape(-1, 8)[:, :bits])
    return stream.reshape(len(blocks), -1).view(np.uint32), *blocks.affine()
