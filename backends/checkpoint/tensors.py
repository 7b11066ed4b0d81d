"""Named tensors that are read from disk only when asked for."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from backends.checkpoint.quantisation.affine import AFFINE_QUANTS
from backends.checkpoint.quantisation.formats import QUANTS, Blocks, Quant
from backends.protocol import LoadError

BFLOAT16 = np.dtype(np.uint16)  # NumPy has no such type, so it travels as its bits
FLOAT_TYPES: Mapping[str, np.dtype[Any]] = {
    "float32": np.dtype(np.float32),
    "float16": np.dtype(np.float16),
    "bfloat16": BFLOAT16,
}
ALL_QUANTS: Mapping[str, Quant] = {**QUANTS, **AFFINE_QUANTS}

CHUNK_WEIGHTS = 2**18  # work on this many stays in the processor's cache

Chunk = NDArray[Any] | Blocks  # neighbouring rows; a vector is one row


@dataclass(frozen=True)
class Tensor:
    shape: tuple[int, ...]
    format: str  # a key of FLOAT_TYPES or of ALL_QUANTS
    chunks: Callable[[], Iterator[Chunk]]

    @property
    def quantised(self) -> bool:
        return self.format in ALL_QUANTS

    def packed_bytes(self, float_bytes: int | None = None) -> int:
        """About its size, if floats are held in `float_bytes` each, or else as stored."""
        if quant := ALL_QUANTS.get(self.format):
            return int(prod(self.shape) * quant.bits_per_weight / 8)
        return prod(self.shape) * (float_bytes or (4 if self.format == "float32" else 2))

    def floats(self) -> NDArray[np.float32]:
        return np.concatenate([as_floats(chunk) for chunk in self.chunks()]).reshape(self.shape)


def read_rows(
    path: Path, start: int, shape: tuple[int, ...], row_bytes: int, item: DTypeLike = np.uint8
) -> Iterator[NDArray[Any]]:
    """Reads rather than maps, since mapped pages would count as ours beside the repacked copy."""
    rows = prod(shape[:-1])
    step = max(1, CHUNK_WEIGHTS // shape[-1] // 32) * 32
    with path.open("rb") as file:
        file.seek(start)
        for first in range(0, rows, step):
            count = min(step, rows - first)
            raw = np.fromfile(file, np.uint8, count * row_bytes)
            yield raw.reshape(count, row_bytes).view(item)


def as_floats(chunk: Chunk) -> NDArray[np.float32]:
    if isinstance(chunk, Blocks):
        return chunk.floats()
    if chunk.dtype == BFLOAT16:
        return (chunk.astype(np.uint32) << 16).view(np.float32)
    return chunk.astype(np.float32)


def joined(chunks: Sequence[Any]) -> Chunk:
    if not isinstance(chunks[0], Blocks):
        return np.concatenate(chunks)
    names = chunks[0].arrays()
    arrays: dict[str, Any] = {n: np.concatenate([getattr(c, n) for c in chunks]) for n in names}
    return replace(chunks[0], **arrays)


class Tensors(Mapping[str, Tensor]):
    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        self._tensors = tensors

    def __getitem__(self, name: str) -> Tensor:
        return self._tensors[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)

    def take(self, name: str, *shape: int) -> Tensor:
        """Kernels trust the shapes in the config, so each tensor is checked against them."""
        if name not in self:
            raise LoadError(f"the weights lack the tensor {name}")
        if self[name].shape != shape:
            raise LoadError(f"{name} has the shape {self[name].shape}; the config needs {shape}")
        if self[name].format not in FLOAT_TYPES and not self[name].quantised:
            raise LoadError(f"{name} has the type {self[name].format}, which is not supported")
        return self[name]

    @property
    def quantised(self) -> bool:
        return any(tensor.quantised for tensor in self.values())

    def parameter_count(self) -> int:
        return sum(prod(tensor.shape) for tensor in self.values())

    def precision(self) -> str:
        """The formats of the matrices, commonest first."""
        weights: Counter[str] = Counter()
        for tensor in self.values():
            if len(tensor.shape) >= 2:
                weights[tensor.format] += prod(tensor.shape)
        notable = weights.total() / 100
        return "+".join(name for name, count in weights.most_common() if count > notable)
