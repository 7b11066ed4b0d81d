"""Quantised weights in MLX's affine form: packed codes, and a scale and a bias for each group.

A weight is `code * scale + bias`. Scales and biases have the activations' type, since MLX would
promote the whole product to a wider one.
"""

from collections.abc import Iterable
from math import prod
from typing import Any

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

from backends.checkpoint.quantisation.formats import QUANTS, Blocks
from backends.checkpoint.quantisation.mlx_affine import AffineTensor
from backends.checkpoint.tensors import Tensor

MIN_GROUP = 32
# Q6_K has a scale for each 16 weights, which MLX cannot hold, so it is quantised again.
WIDENED_BITS = 8
WIDENED_GROUP = 64


def bits_and_group(tensor: Tensor) -> tuple[int, int]:
    if isinstance(tensor, AffineTensor):
        return tensor.bits, tensor.group
    quant = QUANTS[tensor.format]
    if quant.group < MIN_GROUP:
        return WIDENED_BITS, WIDENED_GROUP
    return quant.bits, quant.group


def held_bytes(tensor: Tensor, dtype: mx.Dtype) -> int:
    """What a tensor takes on the device, whether it is quantised or not."""
    count = prod(tensor.shape)
    if not tensor.quantised:
        return count * dtype.size
    bits, group = bits_and_group(tensor)
    return count * bits // 8 + 2 * (count // group) * dtype.size


def pack(chunks: Iterable[Blocks], dtype: mx.Dtype) -> list[mx.array]:
    """The codes, scales and biases of all the chunks' rows."""
    parts = zip(*(_affine(chunk, dtype) for chunk in chunks), strict=True)
    codes, scales, biases = (mx.array(np.concatenate(part)) for part in parts)
    return [codes, scales.astype(dtype), biases.astype(dtype)]


def _affine(blocks: Blocks, dtype: mx.Dtype) -> tuple[NDArray[Any], ...]:
    if blocks.quant.group < MIN_GROUP:
        return _widened(blocks.floats(), dtype)
    return _words(blocks.codes, blocks.quant.bits), *blocks.affine()


def _widened(weights: NDArray[np.float32], dtype: mx.Dtype) -> tuple[NDArray[Any], ...]:
    """The codes are chosen after the scales are rounded, so that they make up for the rounding."""
    top = 2**WIDENED_BITS - 1
    groups = weights.reshape(len(weights), -1, WIDENED_GROUP)
    biases = _rounded(groups.min(2), dtype)
    scales = _rounded((groups.max(2) - biases) / top, dtype)
    steps = np.where(scales == 0, 1, scales)
    codes = np.rint((groups - biases[..., None]) / steps[..., None]).clip(0, top)
    return _words(codes.astype(np.uint8), WIDENED_BITS), scales, biases


def _rounded(values: NDArray[np.float32], dtype: mx.Dtype) -> NDArray[np.float32]:
    """On the CPU, since a wait for the GPU would cost more than the work.

    `with mx.stream` would switch the device of all threads, and so of models that are running.
    """
    cpu = mx.Device(mx.cpu)
    return np.array(mx.array(values).astype(dtype, stream=cpu).astype(mx.float32, stream=cpu))


def _words(codes: NDArray[np.uint8], bits: int) -> NDArray[np.uint32]:
    """A row is one little-endian stream of bits, so eight codes fill `bits` bytes."""
    eights = codes.reshape(-1, 8)
    joined = sum(eights[:, place].astype("<u8") << place * bits for place in range(8))
    stream = np.ascontiguousarray(np.asarray(joined).view(np.uint8).reshape(-1, 8)[:, :bits])
    return stream.reshape(len(codes), -1).view(np.uint32)
