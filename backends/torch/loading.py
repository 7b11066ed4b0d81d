"""Moves a checkpoint's tensors to a torch device, a few million weights at a time."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from backends.checkpoint.quantisation.formats import EXPONENT_BIAS, Blocks, Quant
from backends.checkpoint.tensors import Chunk, Tensor, joined
from backends.torch.transfer import upload

BATCH_WEIGHTS = 2**24


def row_batches(tensors: Sequence[Tensor]) -> Iterator[tuple[int, Chunk]]:
    """Neighbouring rows of the stacked tensors, and the index of the first of them."""
    first_row = 0
    for tensor in tensors:
        for batch in _batches(tensor):
            yield first_row, batch
            first_row += len(batch)


def dense_weights(
    tensors: Sequence[Tensor], device: torch.device, dtype: torch.dtype
) -> torch.Tensor:
    """The stacked tensors as floats. Quantised ones are expanded on the device."""
    outputs = sum(tensor.shape[0] for tensor in tensors)
    weights = torch.empty(outputs, tensors[0].shape[1], device=device, dtype=dtype)
    for first_row, batch in row_batches(tensors):
        if isinstance(batch, Blocks):
            arrays = {name: upload(array, device) for name, array in batch.arrays().items()}
            rows = dequantise(batch.quant, arrays, dtype)
        else:
            rows = upload(batch, device)
        weights[first_row : first_row + len(rows)] = rows
    return weights


def dequantise(quant: Quant, arrays: dict[str, torch.Tensor], dtype: torch.dtype) -> torch.Tensor:
    """Rows of floats, from the arrays of `Blocks`."""
    codes = arrays["codes"].reshape(len(arrays["codes"]), -1, quant.group)
    if quant.table:
        codes = _table(quant.table, codes.device)[codes.int()]

    def per_group(name: str) -> torch.Tensor:
        values = arrays[name].float()[..., None]
        if quant.exponent_scale:
            values = torch.exp2(values - EXPONENT_BIAS)
        if quant.paired_multipliers:
            pairs = arrays["scale_multipliers"].view(torch.uint8)
            values = values * (pairs & 15 if name == "scale" else pairs >> 4)
        elif quant.has_multipliers:
            values = values * arrays[f"{name}_multipliers"]
        return values.reshape(len(codes), -1, 1)

    slope = per_group("scale")
    zero = 0 if quant.table else quant.zero
    intercept = -per_group("offset") if quant.has_offsets else slope * -zero
    # One op, so that CUDA computes in float32 and writes each weight only once.
    weights = torch.empty_like(codes, dtype=dtype)
    return torch.addcmul(intercept, codes, slope, out=weights).flatten(1)


def _table(values: tuple[int, ...], device: torch.device) -> torch.Tensor:
    return upload(np.array(values, np.int8), device)


def _batches(tensor: Tensor) -> Iterator[Chunk]:
    chunks: list[Chunk] = []
    rows = 0
    for chunk in tensor.chunks():
        chunks.append(chunk)
        rows += len(chunk)
        if rows * tensor.shape[1] >= BATCH_WEIGHTS:
            yield joined(chunks)
            chunks = []
            rows = 0
    if chunks:
        yield joined(chunks)
