"""Weights as the kernels read them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import torch

from backends.checkpoint.quantisation.formats import QUANTS, Blocks
from backends.checkpoint.tensors import Tensor
from backends.torch.kernels.gpu import Gpu
from backends.torch.kernels.packed import PackedWeights
from backends.torch.loading import dense_weights, row_batches


@dataclass(frozen=True)
class DenseWeights:
    values: torch.Tensor  # [outputs, inputs]

    def arguments(self) -> dict[str, object]:
        unused = ("high", "groups", "blocks", "padded_outputs", "exponent", "BITS", "ZERO", "GROUP")
        return {"weights": self.values, **dict.fromkeys(unused)}


@dataclass(frozen=True)
class Band:
    """Neighbouring outputs of a matrix that have one format."""

    outputs: range
    weights: DenseWeights | PackedWeights


class Matrix:
    def __init__(self, tensors: Sequence[Tensor], bias: torch.Tensor | None, gpu: Gpu) -> None:
        self.bias = bias
        self.inputs = tensors[0].shape[1]
        self.outputs = 0
        self.bands: list[Band] = []
        for _, group in groupby(tensors, lambda tensor: QUANTS.get(tensor.format)):
            alike = list(group)
            first = self.outputs
            self.outputs += sum(tensor.shape[0] for tensor in alike)
            self.bands.append(Band(range(first, self.outputs), _weights(alike, gpu)))


def _weights(tensors: Sequence[Tensor], gpu: Gpu) -> DenseWeights | PackedWeights:
    quant = QUANTS.get(tensors[0].format)
    if quant is None:
        return DenseWeights(dense_weights(tensors, gpu.device, gpu.dtype))
    outputs = sum(tensor.shape[0] for tensor in tensors)
    packed = PackedWeights.zeros(quant, outputs, tensors[0].shape[1], gpu.device)
    for first_row, blocks in row_batches(tensors):
        assert isinstance(blocks, Blocks)
        packed.fill(first_row, blocks)
    return packed
