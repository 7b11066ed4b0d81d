"""The CPU as a device: it packs weights, makes page stores, and begins steps."""

import copy
from collections.abc import Sequence
from contextlib import nullcontext
from functools import lru_cache, partial
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from backends.checkpoint.tensors import Tensor
from backends.cpu.buffers import PADDING, CpuVector, SlabAllocator
from backends.cpu.entry_points import Kernels
from backends.cpu.matrix import Matrix
from backends.cpu.object_code import ObjectCode
from backends.cpu.page_format import CacheType, PageFormat
from backends.cpu.pages import CpuKvStore, CpuPageStore, page_bytes
from backends.cpu.panels import Panels
from backends.cpu.recorder import record_program
from backends.cpu.sampler import CpuSampler
from backends.cpu.step import CpuStep
from backends.cpu.target import Target
from backends.cpu.thread_pool import ThreadPool
from backends.cpu.weight_cache import WeightCache
from backends.cpu.workspace import Workspace
from backends.ops.protocol import DeviceInfo, PageShape, StateArray, state_bytes, step_tokens_on

PROGRAMS = 256  # shapes whose recordings are kept; each takes some tens of kilobytes


class CpuDevice:
    def __init__(
        self,
        threads: int,
        target: Target | None = None,
        *,
        cache_type: CacheType = "float32",
        identity: str | None = None,
    ) -> None:
        """`identity` names the weights, if their packed form is worth keeping on disk."""
        target = target or Target.host()
        if cache_type == "float16" and not target.converts_float16:
            cache_type = "float32"
        self.info = DeviceInfo(
            "cpu",
            "float32",
            step_tokens_on("cpu"),
            batch_invariant=True,
            quantised_cache=cache_type == "q8",
        )
        self._panel = target.panel
        self._page_format = PageFormat(target.panel, cache_type)
        self._slabs = SlabAllocator()
        self._weight_cache = WeightCache(identity, target.panel) if identity else None
        self._code = ObjectCode(target)
        self._thread_pool = ThreadPool(self._code, threads)
        self.kernels = Kernels.of(self._code, cache_type)
        record = partial(record_program, self.kernels, threads, self._page_format)
        self._program_for = lru_cache(PROGRAMS)(record)
        # An encoder has a program for each layer and row count, which would push out a decoder's.
        self._encoder_program_for = lru_cache(PROGRAMS)(record)
        self._workspace = Workspace()
        self._sampler = CpuSampler(self.kernels.top_logits, self._thread_pool)

    def for_other_weights(self, identity: str | None) -> "CpuDevice":
        """The same threads and kernels, with slabs and a weight cache of its own."""
        other = copy.copy(self)
        other._slabs = SlabAllocator()
        other._weight_cache = WeightCache(identity, self._panel) if identity else None
        return other

    def matrix(
        self,
        parts: Sequence[Tensor],
        bias: NDArray[np.float32] | None = None,
        *,
        has_outliers: bool = False,
    ) -> Matrix:
        runs = [self._packed(list(alike)) for _, alike in groupby(parts, lambda part: part.format)]
        return Matrix(runs, None if bias is None else CpuVector(bias), has_outliers, self._code)

    def vector(self, values: NDArray[np.float32], *, float32: bool = False) -> CpuVector:
        return CpuVector(values)

    def page_bytes(self, shape: PageShape) -> int:
        return page_bytes(self._page_format, shape)

    def page_store(self, shape: PageShape) -> CpuKvStore:
        return CpuKvStore(self._page_format, shape)

    def state_store(self, arrays: Sequence[StateArray]) -> CpuPageStore:
        return CpuPageStore(state_bytes(arrays) + 4 * PADDING)

    def step(self) -> nullcontext[CpuStep]:
        programs = (self._program_for, self._encoder_program_for)
        return nullcontext(CpuStep(*programs, self._workspace, self._thread_pool, self._sampler))

    def _packed(self, tensors: Sequence[Tensor]) -> Panels:
        panels = Panels(tensors, self._panel, self._slabs)
        if self._weight_cache:
            self._weight_cache.fill(panels.packed, partial(panels.pack, tensors))
        else:
            panels.pack(tensors)
        return panels
