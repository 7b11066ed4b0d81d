"""Quantised weights in MLX's forms: packed codes, a scale for each group, and mostly a bias.

In the affine mode a weight is `code * scale + bias`. Scales and biases have the activations' type,
since MLX would promote the whole product to a wider one. The mxfp4 mode is MXFP4 as it is.
"""

from collections.abc import Iterable
from math import prod
from typing import Any, Literal, NamedTuple

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

from backends.checkpoint.quantisation.affine import AffineBlocks
from backends.checkpoint.quantisation.bits import pack_stream
from backends.checkpoint.quantisation.formats import Blocks, Quant
from backends.checkpoint.tensors import ALL_QUANTS, Tensor

MIN_GROUP = 32
# MLX has no groups of 16 and no table but MXFP4's, so such formats are quantised again. With this
# many bits more, the new rounding has about a tenth of the variance of the format's own.
EXTRA_BITS = 2
WIDENED_GROUP = 64

Mode = Literal["affine", "mxfp4"]


class Layout(NamedTuple):
    bits: int
    group: int
    mode: Mode


def layout_of(quant: Quant) -> Layout:
    if quant.name == "mxfp4":
        return Layout(quant.bits, quant.group, "mxfp4")
    if _must_widen(quant):
        return Layout(quant.bits + EXTRA_BITS, min(WIDENED_GROUP, quant.block), "affine")
    return Layout(quant.bits, quant.group, "affine")


def held_bytes(tensor: Tensor, dtype: mx.Dtype) -> int:
    """What a tensor takes on the device, whether it is quantised or not."""
    count = prod(tensor.shape)
    if not tensor.quantised:
        return count * dtype.size
    bits, group, mode = layout_of(ALL_QUANTS[tensor.format])
    group_bytes = 1 if mode == "mxfp4" else 2 * dtype.size
    return count * bits // 8 + count // group * group_bytes


def pack(chunks: Iterable[Blocks], dtype: mx.Dtype) -> list[mx.array]:
    """The codes, scales and any biases of all the chunks' rows."""
    parts = zip(*(_arrays(chunk, dtype) for chunk in chunks), strict=True)
    codes, *factors = (mx.array(np.concatenate(part)) for part in parts)
    return [codes, *(each if each.dtype == mx.uint8 else each.astype(dtype) for each in factors)]


def _must_widen(quant: Quant) -> bool:
    return quant.group < MIN_GROUP or bool(quant.table)


def _arrays(blocks: Blocks, dtype: mx.Dtype) -> tuple[NDArray[Any], ...]:
    layout = layout_of(blocks.quant)
    if isinstance(blocks, AffineBlocks):
        return np.ascontiguousarray(blocks.codes).view(np.uint32), *blocks.affine()
    if layout.mode == "mxfp4":
        return _words(blocks.codes, layout.bits), blocks.scale
    if _must_widen(blocks.quant):
        return _widened(blocks.floats(), layout, dtype)
    return _words(blocks.codes, layout.bits), *blocks.affine()


def _widened(
    weights: NDArray[np.float32], layout: Layout, dtype: mx.Dtype
) -> tuple[NDArray[Any], ...]:
    """The codes are chosen after the scales are rounded, so that they make up for the rounding."""
    top = 2**layout.bits - 1
    groups = weights.reshape(len(weights), -1, layout.group)
    biases = _rounded(groups.min(2), dtype)
    scales = _rounded((groups.max(2) - biases) / top, dtype)
    steps = np.where(scales == 0, 1, scales)
    codes = np.rint((groups - biases[..., None]) / steps[..., None]).clip(0, top)
    return _words(codes.astype(np.uint8), layout.bits), scales, biases


def _rounded(values: NDArray[np.float32], dtype: mx.Dtype) -> NDArray[np.float32]:
    """On the CPU, since a wait for the GPU would cost more than the work.

    `with mx.stream` would switch the device of all threads, and so of models that are running.
    """
    cpu = mx.Device(mx.cpu)
    return np.array(mx.array(values).astype(dtype, stream=cpu).astype(mx.float32, stream=cpu))


def _words(codes: NDArray[np.uint8], bits: int) -> NDArray[np.uint32]:
    return pack_stream(codes.reshape(len(codes), -1), bits).view(np.uint32)
