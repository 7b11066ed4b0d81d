"""What the safetensors packings share: a matrix is several tensors, which must fit one another."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backends.checkpoint.tensors import FLOAT_TYPES, Tensor
from backends.protocol import LoadError

FLOATS = tuple(FLOAT_TYPES)
WORDS = ("U32", "I32")

Settings = Mapping[str, Any]  # what the config says of the packing


def pop_part(
    tensors: dict[str, Tensor],
    name: str,
    types: tuple[str, ...],
    shape: tuple[int, ...] | None = None,
) -> Tensor:
    if name not in tensors:
        raise LoadError(f"the quantised weights lack the tensor {name}")
    part = tensors.pop(name)
    if part.format not in types:
        raise LoadError(
            f"{name} has the type {part.format}; its packing needs {' or '.join(types)}"
        )
    if shape is not None and part.shape != shape:
        raise LoadError(f"{name} has the shape {part.shape}; its packing needs {shape}")
    return part


def pop_matrix(tensors: dict[str, Tensor], name: str, types: tuple[str, ...]) -> Tensor:
    part = pop_part(tensors, name, types)
    if len(part.shape) < 2 or 0 in part.shape:
        raise LoadError(f"{name} has the shape {part.shape}; its packing needs a matrix")
    return part


def modules_with(tensors: Mapping[str, Tensor], suffix: str) -> list[str]:
    return [name.removesuffix(suffix) for name in tensors if name.endswith(suffix)]


def whole(part: Tensor) -> NDArray[Any]:
    """[rows, columns], in its stored type."""
    return np.concatenate(list(part.chunks()))


def float_rows(part: Tensor) -> NDArray[np.float32]:
    return part.floats().reshape(-1, part.shape[-1])


def byte_rows(part: Tensor, row_bytes: int) -> Iterator[tuple[slice, NDArray[np.uint8]]]:
    """Its bytes as rows of that length, however its own axes cut them, with their indices."""
    done = 0
    pending = np.empty(0, np.uint8)
    for chunk in part.chunks():
        assert isinstance(chunk, np.ndarray)
        pending = np.concatenate([pending, chunk.ravel().view(np.uint8)])
        count = len(pending) // row_bytes
        if count:
            yield slice(done, done + count), pending[: count * row_bytes].reshape(count, row_bytes)
        done += count
        pending = pending[count * row_bytes :]
