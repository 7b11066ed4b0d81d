"""Weights on a torch device. Quantised ones are expanded at load, or else a tile at a time."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import linear

from backends.checkpoint.quantisation.formats import QUANTS, Blocks
from backends.checkpoint.tensors import Tensor
from backends.torch.loading import dense_weights, dequantise
from backends.torch.transfer import upload

TILE_WEIGHTS = 2**23
GPU_TILE_WEIGHTS = 2**25  # there, each launch costs as much as millions of weights


class Dense:
    def __init__(self, tensors: Sequence[Tensor], device: torch.device, dtype: torch.dtype) -> None:
        self.weight = dense_weights(tensors, device, dtype)

    def rows(self, indices: torch.Tensor | slice) -> torch.Tensor:
        return self.weight[indices]

    def products(self, x: torch.Tensor) -> list[torch.Tensor]:
        parts = torch.get_num_threads() if x.is_cpu and len(x) == 1 else 1
        if parts == 1 or len(self.weight) % parts:
            return [linear(x, self.weight)]
        # The CPU's product with one row can use a single thread; a batch of products uses them all.
        return [
            torch.bmm(self.weight.unflatten(0, (parts, -1)), x.T.expand(parts, -1, -1)).view(1, -1)
        ]


class Packed:
    def __init__(self, tensors: Sequence[Tensor], device: torch.device, dtype: torch.dtype) -> None:
        self._quant = QUANTS[tensors[0].format]
        self._dtype = dtype
        chunks = [_packed(c) for t in tensors for c in t.chunks() if isinstance(c, Blocks)]
        self.arrays = {n: upload(np.concatenate([c[n] for c in chunks]), device) for n in chunks[0]}
        self._outputs = sum(tensor.shape[0] for tensor in tensors)

    def rows(self, indices: torch.Tensor | slice) -> torch.Tensor:
        quant = self._quant
        part = {name: array[indices] for name, array in self.arrays.items()}
        codes = _unpacked(part["low"], quant.low_bits)
        if "high" in part:
            codes.add_(
                _unpacked(part["high"], quant.bits - quant.low_bits), alpha=2**quant.low_bits
            )
        return dequantise(quant, {**part, "codes": codes}, self._dtype)

    def products(self, x: torch.Tensor) -> list[torch.Tensor]:
        step = max(1, (TILE_WEIGHTS if x.is_cpu else GPU_TILE_WEIGHTS) // x.shape[1])
        return [linear(x, self.rows(slice(at, at + step))) for at in range(0, self._outputs, step)]


class Matrix:
    def __init__(
        self,
        tensors: Sequence[Tensor],
        bias: torch.Tensor | None,
        device: torch.device,
        dtype: torch.dtype,
        *,
        expand: bool,
    ) -> None:
        self.bias = bias
        self.outputs = sum(tensor.shape[0] for tensor in tensors)
        runs = groupby(tensors, lambda tensor: None if expand else QUANTS.get(tensor.format))
        self.parts = [
            (Packed if quant else Dense)(list(alike), device, dtype) for quant, alike in runs
        ]

    def apply(self, x: torch.Tensor) -> torch.Tensor:
        columns = [product for part in self.parts for product in part.products(x)]
        out = torch.cat(columns, 1) if len(columns) > 1 else columns[0]
        return out if self.bias is None else out.add_(self.bias)


def _packed(blocks: Blocks) -> dict[str, NDArray[Any]]:
    """A row's codes are cut into equal runs, and each run takes some bits of the row's bytes."""

    def pack(codes: NDArray[np.uint8], bits: int) -> Any:
        runs = codes.reshape(len(codes), 8 // bits, -1)
        return sum(runs[:, run] * np.uint8(1 << run * bits) for run in range(8 // bits))

    arrays = blocks.arrays()
    low = blocks.quant.low_bits
    codes = arrays.pop("codes")
    arrays["low"] = pack(codes & 2**low - 1, low)
    if blocks.quant.bits > low:
        arrays["high"] = pack(codes >> low, blocks.quant.bits - low)
    return arrays


def _unpacked(packed: torch.Tensor, bits: int) -> torch.Tensor:
    if bits == 8:
        return packed
    shifts = torch.arange(0, 8, bits, dtype=torch.uint8, device=packed.device)
    runs = packed[:, None] >> shifts[:, None]
    return runs.bitwise_and_(2**bits - 1).flatten(1)
