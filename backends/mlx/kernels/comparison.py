"""What the checks of the kernels share: random inputs, and a verdict on the results."""

from dataclasses import dataclass
from typing import Any

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

# Of a row's length: twice the type's own precision, and for float32 what a long sum loses.
TOLERANCES = {"bfloat16": 2**-7, "float16": 2**-10, "float32": 2e-5}


@dataclass(frozen=True)
class Result:
    case: str
    error: float
    tolerance: float
    invariant: bool

    @property
    def accurate(self) -> bool:
        return self.error <= self.tolerance


def compared(
    case: str, dtype: str, want: NDArray[Any], together: mx.array, apart: mx.array
) -> Result:
    got = numbers(together)
    errors = np.linalg.norm(got - want, axis=-1) / np.linalg.norm(want, axis=-1)
    invariant = np.array_equal(got, numbers(apart))
    return Result(case, float(errors.max()), TOLERANCES[dtype], invariant)


def random_array(shape: tuple[int, ...], dtype: str, seed: int) -> mx.array:
    values = np.random.default_rng(seed).standard_normal(shape, np.float32)
    return mx.array(values).astype(getattr(mx, dtype))


def numbers(array: mx.array) -> NDArray[np.float64]:
    return np.array(array.astype(mx.float32), np.float64)


def sigmoid(x: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.asarray(1 / (1 + np.exp(-x)))
