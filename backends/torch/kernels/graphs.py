"""Replays a small pass as one CUDA graph, since Python launches it more slowly than it runs.

A graph is made for a shape, whose bounds are rounded up so that few shapes serve all passes. Before
each replay, its input and all of its tables are written anew. It reads nothing else that changes.
"""

import gc
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Protocol

import torch
import triton
from torch import Tensor

from backends.ops.protocol import Segment, Stage, run_stage
from backends.torch.kernels.gpu import Gpu
from backends.torch.kernels.ops import TritonOps, summed
from backends.torch.kernels.tables import PassShape, Table
from backends.torch.transfer import upload_into

MAX_ROWS = 256
MIN_KEYS = 1024
_CAPTURING = threading.Lock()


class Recorder(Protocol):
    def record(self, run: Callable[[], Tensor]) -> tuple[Tensor, Callable[[], None]]:
        """The output of `run`, and what does its launches again. They have not been done yet."""


class CudaRecorder:
    def __init__(self, gpu: Gpu) -> None:
        self._stream = torch.cuda.Stream(gpu.device)
        self._memory = torch.cuda.graph_pool_handle()  # graphs run one at a time, so they share it

    def record(self, run: Callable[[], Tensor]) -> tuple[Tensor, Callable[[], None]]:
        graph = torch.cuda.CUDAGraph()
        try:
            with torch.cuda.stream(self._stream), _undisturbed():
                # Another thread may be loading a model meanwhile.
                graph.capture_begin(self._memory, capture_error_mode="thread_local")
                try:
                    output = run()
                finally:
                    graph.capture_end()
        except BaseException:  # torch cannot use a pool again once its only graph is gone
            self._memory = torch.cuda.graph_pool_handle()
            raise
        return output, graph.replay


@contextmanager
def _undisturbed() -> Iterator[None]:
    """A capture is spoilt by another thread's, or by the collection of an old graph."""
    with _CAPTURING:
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if was_enabled:
                gc.enable()


@dataclass(frozen=True)
class _Graph:
    x: Tensor
    tables: dict[Table, list[Tensor]]
    output: Tensor
    replay: Callable[[], None]


class Graphs:
    def __init__(self, gpu: Gpu, recorder: Recorder) -> None:
        self._gpu = gpu
        self._recorder = recorder
        self._graphs: dict[tuple[Stage, PassShape], _Graph] = {}

    def run(self, stage: Stage, x: Tensor, segments: Sequence[Segment]) -> Tensor:
        rows = x.shape[1]
        shape = _bucket(PassShape.of(segments))
        graph = self._graphs.get((stage, shape))
        if graph is None:
            output = self._run_and_capture(stage, x, segments, shape)
        else:
            graph.x[:, :rows] = x
            for table, tensors in graph.tables.items():
                for tensor, array in zip(tensors, table.build(segments, shape), strict=True):
                    upload_into(tensor, array)
            graph.replay()
            output = graph.output
        # A copy, since any graph may write over this one's output.
        return output[:, :rows].clone(memory_format=torch.contiguous_format)

    def _run_and_capture(
        self, stage: Stage, x: Tensor, segments: Sequence[Segment], shape: PassShape
    ) -> Tensor:
        """The plain run compiles the kernels and uploads the tables, which a capture must not.

        It is also the pass itself. A capture runs nothing, so a recurrent state moves on only once.
        """
        padded = x.new_zeros(len(x), shape.rows, x.shape[2])
        padded[:, : x.shape[1]] = x
        ops = TritonOps(self._gpu, segments, shape)

        def run() -> Tensor:
            rows = run_stage(stage, ops, padded)
            return summed(self._gpu, rows, rows.dtype)  # each graph keeps its output's memory

        output = run()
        if ops.scratch:  # scratch pages last for one pass, and their addresses with them
            return output
        with suppress(torch.OutOfMemoryError):  # the pass is done, and a graph only saves time
            captured, replay = self._recorder.record(run)
            self._graphs[stage, shape] = _Graph(padded, ops.tables, captured, replay)
        return output


def _bucket(shape: PassShape) -> PassShape:
    keys = MIN_KEYS
    while keys < shape.keys:
        keys *= 4
    rows = triton.next_power_of_2(shape.rows)
    return PassShape(rows, triton.next_power_of_2(shape.segments), keys)
