"""What the safetensors packings share: a matrix is several tensors, which must fit one another."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backends.checkpoint.tensors import CHUNK_WEIGHTS, FLOAT_TYPES, Tensor
from backends.protocol import LoadError

FLOATS = tuple(FLOAT_TYPES)
WORDS = ("U32", "I32")
_ACTIVATION_SCALES = (
    "input_scale",
    "input_zero_point",
    "activation_scale",
    ".q_scale",
    ".k_scale",
    ".v_scale",
    ".kv_scale",
)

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


def pop_matrix(
    tensors: dict[str, Tensor], name: str, types: tuple[str, ...], dimensions: int | None = None
) -> Tensor:
    """Without `dimensions`, it may be a stack of matrices."""
    part = pop_part(tensors, name, types)
    if len(part.shape) < 2 or dimensions not in (None, len(part.shape)) or 0 in part.shape:
        raise LoadError(f"{name} has the shape {part.shape}; its packing needs a matrix")
    return part


def pop_group_index(
    tensors: dict[str, Tensor], name: str, inputs: int, groups: int
) -> NDArray[np.integer]:
    """Which group each input has. It is read at once, since it decides the matrix's format."""
    indices = whole(pop_part(tensors, name, ("I32", "I64"), (inputs,))).ravel()
    if indices.min() < 0 or indices.max() >= groups:
        raise LoadError(f"{name} names a group that is not one of the matrix's {groups}")
    return indices


def modules_with(tensors: Mapping[str, Tensor], suffix: str) -> list[str]:
    return [name.removesuffix(suffix) for name in tensors if name.endswith(suffix)]


def whole(part: Tensor) -> NDArray[Any]:
    """[rows, columns], in its stored type."""
    return np.concatenate(list(part.chunks()))


def float_rows(part: Tensor) -> NDArray[np.float32]:
    return part.floats().reshape(-1, part.shape[-1])


def row_slices(outputs: int, inputs: int) -> Iterator[slice]:
    step = max(1, CHUNK_WEIGHTS // inputs // 32) * 32
    return (slice(first, first + step) for first in range(0, outputs, step))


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


def group_lengths(name: str, length: int, groups: int, declared: Iterable[int]) -> list[int]:
    """How an axis is shared among its scales. A declared size may leave the last group short."""
    sizes = [*declared, length // groups] if length % groups == 0 else list(declared)
    for size in sizes:
        if size > 0 and -(-length // size) == groups:
            return [size] * (groups - 1) + [length - size * (groups - 1)]
    raise LoadError(f"{name} has {groups} scales for {length} weights, which no group size fits")


def group_indices(name: str, length: int, groups: int, declared: Iterable[int]) -> NDArray[np.intp]:
    return np.arange(groups).repeat(group_lengths(name, length, groups, declared))


def drop_activation_scales(tensors: dict[str, Tensor]) -> None:
    """They are for rounding activations and the KV cache to 8 bits, which we do in our own way."""
    for name in [name for name in tensors if name.endswith(_ACTIVATION_SCALES)]:
        del tensors[name]
