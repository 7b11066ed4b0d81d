"""Memory that kernels can be pointed at."""

from collections import defaultdict
from math import prod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from backends.cpu.target import round_up

CACHE_LINE = 64
PADDING = 32  # floats after a row: the widest panel


def address_of(array: NDArray[Any]) -> int:
    return array.ctypes.data


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    size = prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + CACHE_LINE, np.uint8)
    start = -address_of(raw) % CACHE_LINE
    return raw[start : start + size].view(dtype).reshape(shape)


class Constant:
    """Floats with padding behind them."""

    def __init__(self, values: NDArray[np.float32]) -> None:
        self.shape = values.shape
        self.values = np.concatenate([values.ravel(), np.zeros(PADDING)], dtype=np.float32)
        self.values.flags.writeable = False
        self.address = address_of(self.values)


_Buffer = tuple[NDArray[np.float32], int]


class Rows:
    """A matrix of activations. When Python drops it, its buffer goes back to the arena.

    That is safe before the tape has run, because instructions run in the order of recording.
    """

    __slots__ = ("_buffer", "_free", "address", "count", "stride", "width")

    def __init__(self, count: int, width: int, buffer: _Buffer, free: list[_Buffer]) -> None:
        self.count, self.width = count, width
        self.address, self.stride = buffer[1], buffer[0].strides[0]
        self._buffer, self._free = buffer, free

    def __del__(self) -> None:
        self._free.append(self._buffer)

    @property
    def array(self) -> NDArray[np.float32]:
        return self._buffer[0][:, : self.width]


class Arena:
    """The buffers of one step."""

    def __init__(self) -> None:
        self._free: defaultdict[tuple[int, int], list[_Buffer]] = defaultdict(list)

    def rows(self, count: int, width: int) -> Rows:
        """A buffer for a kernel to fill."""
        free = self._free[count, width]
        return Rows(count, width, free.pop() if free else _allocate(count, width), free)

    def rows_of(self, values: NDArray[Any]) -> Rows:
        """Written now, so not into a buffer that a recorded kernel is yet to use."""
        count, width = values.shape
        rows = Rows(count, width, _allocate(count, width), self._free[count, width])
        rows.array[:] = values
        return rows


def _allocate(count: int, width: int) -> _Buffer:
    array = aligned_zeros((count, round_up(width, CACHE_LINE // 4) + PADDING), np.float32)
    return array, address_of(array)
