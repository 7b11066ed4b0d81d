"""The CPU as a device: it packs weights, hands out stores, and begins steps."""

from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from backends.checkpoint.tensors import Tensor
from backends.cpu.buffers import Constant, Slabs
from backends.cpu.matrix import Matrix
from backends.cpu.object_code import ObjectCode
from backends.cpu.pages import PagedStore, PageShape
from backends.cpu.panels import Panels
from backends.cpu.recorder import Kernels, record_program
from backends.cpu.step import CpuStep
from backends.cpu.target import PAGE, Target, round_up
from backends.cpu.team import Team
from backends.cpu.weight_cache import WeightCache
from backends.ops.protocol import Heads

PROGRAMS = 256  # shapes whose recordings are kept; each takes some tens of kilobytes


class CpuDevice:
    name = "cpu"
    dtype_name = "float32"
    batch_invariant = True

    def __init__(
        self,
        threads: int,
        target: Target | None = None,
        *,
        half_cache: bool = False,
        identity: str | None = None,
    ) -> None:
        """`identity` names the weights, if their packed form is worth keeping on disk."""
        target = target or Target.host()
        self._panel = target.panel
        self._slabs = Slabs()
        self._weight_cache = WeightCache(identity, target.panel) if identity else None
        self._library = ObjectCode(target)
        self._team = Team(self._library, threads)
        self._store_type = np.dtype(
            "float16" if half_cache and target.converts_float16 else "float32"
        )
        kernels = Kernels(
            normalise=self._library.address("normalise"),
            activate=self._library.address("activate"),
            quantise=self._library.address("quantise"),
            write=self._library.address(f"write_{self._store_type}"),
            attend=self._library.address(f"attend_{self._store_type}"),
        )
        self._program_for = lru_cache(PROGRAMS)(partial(record_program, kernels, threads))

    def matrix(
        self,
        parts: Sequence[Tensor],
        bias: NDArray[np.float32] | None = None,
        *,
        spiky_input: bool = False,
    ) -> Matrix:
        runs = [self._packed(list(alike)) for _, alike in groupby(parts, lambda part: part.format)]
        return Matrix(runs, None if bias is None else Constant(bias), spiky_input, self._library)

    def constant(self, values: NDArray[np.float32]) -> Constant:
        return Constant(values)

    def store(self, layers: int, heads: Heads) -> PagedStore:
        return PagedStore(self._page_shape(layers, heads))

    def store_bytes(self, layers: int, heads: Heads, length: int) -> int:
        return self._page_shape(layers, heads).bytes_for(length)

    def begin(self) -> CpuStep:
        return CpuStep(self._program_for, self._team)

    def _packed(self, tensors: Sequence[Tensor]) -> Panels:
        panels = Panels(tensors, self._panel, self._slabs)
        if self._weight_cache:
            self._weight_cache.fill(panels.packed, partial(panels.pack, tensors))
        else:
            panels.pack(tensors)
        return panels

    def _page_shape(self, layers: int, heads: Heads) -> PageShape:
        values = PAGE * round_up(heads.dim, self._panel)
        return PageShape(layers, heads.keys, 2 * values * self._store_type.itemsize)
