"""The CPU as a device: it packs weights, hands out stores, and begins steps."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from backends.architectures.ops import Heads
from backends.checkpoint.tensors import Tensor
from backends.cpu.buffers import Constant
from backends.cpu.library import Library
from backends.cpu.matrix import Matrix
from backends.cpu.pages import PagedStore, PageShape
from backends.cpu.step import CpuStep, Kernels
from backends.cpu.target import PAGE, Target, round_up
from backends.cpu.team import Team


class CpuDevice:
    name = "cpu"
    dtype_name = "float32"
    batch_invariant = True

    def __init__(
        self, threads: int, target: Target | None = None, *, half_cache: bool = False
    ) -> None:
        target = target or Target.host()
        self._panel = target.panel
        self._library = Library(target)
        self._team = Team(self._library, threads)
        self._store_type = np.dtype(
            "float16" if half_cache and target.converts_float16 else "float32"
        )
        self._kernels = Kernels(
            normalise=self._library.address("normalise"),
            activate=self._library.address("activate"),
            quantise=self._library.address("quantise"),
            write=self._library.address(f"write_{self._store_type}"),
            attend=self._library.address(f"attend_{self._store_type}"),
        )

    def matrix(self, parts: Sequence[Tensor], bias: NDArray[np.float32] | None = None) -> Matrix:
        return Matrix(parts, None if bias is None else Constant(bias), self._panel, self._library)

    def constant(self, values: NDArray[np.float32]) -> Constant:
        return Constant(values)

    def store(self, layers: int, heads: Heads) -> PagedStore:
        return PagedStore(self._page_shape(layers, heads))

    def store_bytes(self, layers: int, heads: Heads, length: int) -> int:
        return self._page_shape(layers, heads).bytes_for(length)

    def begin(self) -> CpuStep:
        return CpuStep(self._kernels, self._team)

    def _page_shape(self, layers: int, heads: Heads) -> PageShape:
        values = PAGE * round_up(heads.dim, self._panel)
        return PageShape(layers, heads.keys, 2 * values * self._store_type.itemsize)
