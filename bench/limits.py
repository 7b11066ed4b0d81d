"""What this machine can do at best, with all usable cores."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np

from backends.checkpoint.quantisation.formats import QUANTS
from backends.checkpoint.quantisation.quantise import quantised
from backends.checkpoint.tensors import Tensor
from backends.cpu.device import CpuDevice
from backends.ops.protocol import Ops, Rows
from backends.system.resources import usable_cores


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


@numba.njit(nogil=True)
def _sum(words: np.ndarray) -> int:
    """Four streams at once keep more reads in flight than one."""
    quarter, total = len(words) // 4, 0
    a, b, c, d = (words[:quarter], words[quarter:], words[2 * quarter :], words[3 * quarter :])
    for i in range(quarter):
        total += a[i] + b[i] + c[i] + d[i]
    return total


class Memory:
    def __init__(self) -> None:
        self._words = np.arange(2**27)  # a gigabyte: far more than any cache
        self._parts = np.array_split(self._words, usable_cores())
        self.bytes_a_second()

    def bytes_a_second(self) -> float:
        with ThreadPoolExecutor(len(self._parts)) as pool:
            best = min(seconds(lambda: list(pool.map(_sum, self._parts))) for _ in range(3))
        return self._words.nbytes / best


def products_a_second() -> float:
    """8-bit multiply-adds, by our own kernel on operands that stay in the processor's cache."""
    device, weights = CpuDevice(usable_cores()), np.ones((1024, 1024), np.float32)
    tensor = Tensor(weights.shape, "float32", lambda: iter([weights]))
    matrix, x, repeats = device.matrix([quantised(tensor, QUANTS["q8_0"])]), weights[:64], 200

    def stage(ops: Ops, rows: Rows) -> Rows:
        for _ in range(repeats):
            ops.linear(rows, matrix)
        return rows

    with device.step() as step:
        best = min(seconds(lambda: step.run(stage, x)) for _ in range(5))
    return repeats * len(x) * weights.size / best
