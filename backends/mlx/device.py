"""MLX as a device. A step builds a graph and starts it, and waits only if it is told to."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

from backends.cache.store import CacheLost
from backends.checkpoint.tensors import Tensor
from backends.mlx import sampler
from backends.mlx.arena import MlxArena, page_bytes
from backends.mlx.faults import memory_errors
from backends.mlx.kernels.launch import Kernels
from backends.mlx.matrix import Matrix, load_part, runs_of_one_format
from backends.mlx.ops import MlxOps
from backends.mlx.recurrent import state_arrays
from backends.mlx.states import StateStore
from backends.ops.protocol import (
    DeviceInfo,
    PageShape,
    Segment,
    Stage,
    StateArray,
    run_stage,
    step_tokens_on,
)
from backends.protocol import PendingToken, SamplingParams


class MlxDevice:
    def __init__(self, device: str, dtype: str, kernels: Kernels | None = None) -> None:
        self._dtype: mx.Dtype = getattr(mx, dtype)
        self._kernels = kernels
        self.info = DeviceInfo(
            f"mlx ({device}) with kernels" if kernels else f"mlx ({device})",
            dtype,
            step_tokens_on(device),
            supports_overlap=True,
            supports_invariant_spans=kernels is not None,
        )

    def matrix(
        self,
        parts: Sequence[Tensor],
        bias: NDArray[np.float32] | None = None,
        *,
        has_outliers: bool = False,
    ) -> Matrix:
        loaded = [load_part(run, self._dtype) for run in runs_of_one_format(parts)]
        return Matrix(loaded, None if bias is None else self.vector(bias))

    def vector(self, values: NDArray[np.float32], *, float32: bool = False) -> mx.array:
        array = mx.array(values).astype(mx.float32 if float32 else self._dtype)
        mx.eval(array)  # a lazy array cannot be used on another thread
        return array

    def page_bytes(self, shape: PageShape) -> int:
        return page_bytes(shape, self._dtype)

    def page_store(self, shape: PageShape) -> MlxArena:
        return MlxArena(shape, self._dtype)

    def state_store(self, arrays: Sequence[StateArray]) -> StateStore:
        return StateStore(arrays)

    @contextmanager
    def step(self) -> Iterator["MlxStep"]:
        step = MlxStep(self._dtype, self._kernels)
        with memory_errors():
            yield step
        step.start()


class MlxStep:
    def __init__(self, dtype: mx.Dtype, kernels: Kernels | None) -> None:
        self._dtype = dtype
        self._kernels = kernels
        self._invariant = False  # the stage for the logits has no segments, and follows the others
        self._arenas: set[MlxArena] = set()
        self._states: list[list[mx.array]] = []
        self._results: list[mx.array] = []

    def embed(self, table: Matrix, tokens: Sequence[int | PendingToken]) -> mx.array:
        return table.parts[0].rows(sampler.ids_on_device(tokens))

    def upload(self, values: NDArray[np.float32]) -> mx.array:
        return mx.array(np.ascontiguousarray(values)).astype(self._dtype)

    def download(self, x: mx.array) -> NDArray[np.float32]:
        floats = x.astype(mx.float32)
        self.wait(floats)  # a fault that arose within NumPy's call would end the process
        return np.array(floats, order="C")

    def wait(self, x: mx.array) -> None:
        with self._evaluating():
            mx.eval(x)

    def run(self, stage: Stage, x: mx.array, segments: Sequence[Segment] = ()) -> mx.array:
        states = []
        if segments:
            stores = [table.store for table in segments[0].cache.tables]
            self._arenas.update(store for store in stores if isinstance(store, MlxArena))
            self._invariant = any(segment.invariant for segment in segments)
            states = state_arrays(segments)
            self._states.append(states)
        ops = MlxOps(segments, states, self._kernels, invariant=self._invariant)
        return run_stage(stage, ops, x)

    def take(self, x: mx.array, rows: Sequence[int]) -> mx.array:
        return x[mx.array(list(rows))]

    def put(self, x: mx.array, rows: Sequence[int], values: NDArray[np.float32]) -> mx.array:
        x[mx.array(list(rows), mx.int32)] = self.upload(values)
        return x

    def join(self, parts: Sequence[mx.array]) -> mx.array:
        return mx.concatenate(list(parts), 1)

    def sample(
        self, logits: mx.array, row_params: Sequence[SamplingParams]
    ) -> list[sampler.MlxPendingToken]:
        results = sampler.Results(logits, row_params)
        self._results.append(results.array)
        return results.pending_tokens()

    def start(self) -> None:
        # Without the caches, a prompt's chunks would pile up as one unevaluated graph.
        with self._evaluating():
            mx.async_eval(self._results, [arena.layers for arena in self._arenas], self._states)

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        try:
            with memory_errors():
                yield
        except Exception as fault:
            if self._arenas or any(self._states):  # they now hang on a graph that is half evaluated
                raise CacheLost(str(fault)) from fault
            raise
