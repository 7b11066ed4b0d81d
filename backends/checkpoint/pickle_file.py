"""Tensors from pytorch_model.bin files, for users who allow them."""

from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch

from backends.checkpoint.tensors import Chunk, Tensor, Tensors


def open_pickles(paths: Iterable[Path]) -> Tensors:
    tensors = {}
    for path in paths:
        for name, tensor in torch.load(path, "cpu", weights_only=True).items():
            stored_as = str(tensor.dtype).removeprefix("torch.")
            tensors[name] = Tensor(tuple(tensor.shape), stored_as, partial(_chunks, tensor))
    return Tensors(tensors)


def _chunks(tensor: torch.Tensor) -> Iterator[Chunk]:
    if tensor.dtype == torch.bfloat16:  # NumPy has no such type
        tensor = tensor.view(torch.uint16)
    yield np.atleast_2d(tensor.detach().contiguous().numpy())
