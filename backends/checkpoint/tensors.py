"""Named tensors that are read from disk only when asked for."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from backends.protocol import LoadError

FLOAT_TYPES: Mapping[str, np.dtype[Any]] = {
    "float32": np.dtype(np.float32),
    "float16": np.dtype(np.float16),
    "bfloat16": np.dtype(ml_dtypes.bfloat16),
}


@dataclass(frozen=True)
class Tensor:
    shape: tuple[int, ...]
    format: str
    read: Callable[[], NDArray[Any]]

    def floats(self) -> NDArray[np.float32]:
        return self.read().astype(np.float32)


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
        return self[name]

    def precision(self) -> str:
        """The formats of the matrices, commonest first."""
        weights: Counter[str] = Counter()
        for tensor in self.values():
            if len(tensor.shape) == 2:
                weights[tensor.format] += prod(tensor.shape)
        notable = weights.total() / 100
        return "+".join(name for name, count in weights.most_common() if count > notable)
