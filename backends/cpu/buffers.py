"""Memory that kernels can be pointed at."""

from math import prod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from backends.cpu.target import round_up

CACHE_LINE = 64
HUGE_PAGE = 2**21
PADDING = 32  # floats after a row: the widest panel


def address_of(array: NDArray[Any]) -> int:
    return array.ctypes.data


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike, to: int = CACHE_LINE) -> NDArray[Any]:
    size = prod(shape) * np.dtype(dtype).itemsize
    return _aligned(np.zeros(size + to, np.uint8), to).view(dtype).reshape(shape)


def aligned_empty(size: int) -> NDArray[np.uint8]:
    return _aligned(np.empty(size + CACHE_LINE, np.uint8), CACHE_LINE)


def _aligned(raw: NDArray[np.uint8], to: int) -> NDArray[np.uint8]:
    start = -address_of(raw) % to
    return raw[start : start + len(raw) - to]


class CpuVector:
    """Read-only floats, padded so that a kernel may read whole vectors past their end."""

    def __init__(self, values: NDArray[np.float32]) -> None:
        self.shape = values.shape
        self.values = np.concatenate([values.ravel(), np.zeros(PADDING)], dtype=np.float32)
        self.values.flags.writeable = False
        self.address = address_of(self.values)


class SlabAllocator:
    """Memory for weights, cut from arrays large enough that NumPy asks for huge pages."""

    SIZE = 32 * HUGE_PAGE

    def __init__(self) -> None:
        self._free: NDArray[np.uint8] = np.empty(0, np.uint8)

    def take(self, shape: tuple[int, int]) -> NDArray[np.uint8]:
        size = prod(shape)
        if size > len(self._free):  # what is left over is never touched, so it costs nothing
            self._free = aligned_zeros((size + self.SIZE,), np.uint8, to=HUGE_PAGE)
        taken = self._free[:size]
        self._free = self._free[round_up(size, CACHE_LINE) :]
        return taken.reshape(shape)
