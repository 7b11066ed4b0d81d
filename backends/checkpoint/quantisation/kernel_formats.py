"""Affine tensors, in the formats that the CPU kernels and torch multiply by."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backends.checkpoint.quantisation.affine import AFFINE_QUANTS
from backends.checkpoint.quantisation.formats import QUANTS, Blocks, Quant
from backends.checkpoint.quantisation.quantise import quantised
from backends.checkpoint.tensors import Tensor, Tensors


def in_kernel_formats(tensors: Tensors) -> Tensors:
    return Tensors({name: _converted(tensor) for name, tensor in tensors.items()})


def widened_formats(tensors: Tensors) -> list[str]:
    """Those that will take more bits for each code, or be rounded again."""
    present = {tensor.format for tensor in tensors.values()} & AFFINE_QUANTS.keys()
    quants = [AFFINE_QUANTS[name] for name in sorted(present)]
    return [
        quant.name for quant in quants if not (holder := _holder(quant)) or holder.bits > quant.bits
    ]


def _holder(quant: Quant) -> Quant | None:
    """The kernels' format that holds these very codes."""
    if quant.has_offsets:
        return QUANTS["q4_1"] if quant.bits <= 4 else None
    return next(
        QUANTS[name] for name in ("q4_0", "q5_0", "q8_0") if QUANTS[name].bits >= quant.bits
    )


def _converted(tensor: Tensor) -> Tensor:
    source = AFFINE_QUANTS.get(tensor.format)
    if source is None:
        return tensor
    holder = _holder(source)
    if holder is None:
        return quantised(tensor, QUANTS["q8_0"])

    def for_each_block(factors: NDArray[Any]) -> NDArray[np.float16]:
        return factors.astype(np.float16).repeat(source.block // holder.block, 1)

    def chunks() -> Iterator[Blocks]:
        for chunk in tensor.chunks():
            assert isinstance(chunk, Blocks)
            codes = chunk.levels().reshape(len(chunk), -1, holder.block)
            if holder.zero != source.zero:
                codes = codes + np.uint8(holder.zero - source.zero)
            offset = None if chunk.offset is None else for_each_block(chunk.offset)
            yield Blocks(holder, codes, for_each_block(chunk.scale), offset=offset)

    return replace(tensor, format=holder.name, chunks=chunks)
