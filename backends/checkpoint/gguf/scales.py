"""NVFP4 and FP8 conversions keep a factor for a matrix, or for each expert, in NAME.scale."""

from collections.abc import Iterator, Mapping
from math import prod

import numpy as np

from backends.checkpoint.tensors import Chunk, Tensor, as_floats

# Gemma 4's is a trained part of its router, which its family reads, with any factor folded in.
_READ_BY_FAMILY = {("gemma4", "ffn_down_exps")}


def take_scales(tensors: dict[str, Tensor], architecture: str | None) -> Mapping[str, Tensor]:
    """Removes them, and returns them by their matrices' names. Others of that name stay."""
    scales = {}
    for name, matrix in list(tensors.items()):
        module = name.removesuffix(".weight")
        if module == name or len(matrix.shape) < 2:
            continue
        tensors.pop(f"{module}.input_scale", None)  # for activations of 4 or 8 bits
        scale = tensors.get(f"{module}.scale")
        if scale is None or scale.shape not in ((1,), matrix.shape[:-2]):
            continue
        if (architecture, module.rpartition(".")[2]) not in _READ_BY_FAMILY:
            scales[name] = tensors.pop(f"{module}.scale")
    return scales


def scaled(matrix: Tensor, scale: Tensor) -> Tensor:
    def chunks() -> Iterator[Chunk]:
        factors = scale.floats().ravel()
        by_row = np.repeat(factors, prod(matrix.shape[:-1]) // len(factors))
        done = 0
        for chunk in matrix.chunks():
            yield as_floats(chunk) * by_row[done : done + len(chunk), None]
            done += len(chunk)

    return Tensor(matrix.shape, "float32", chunks)
