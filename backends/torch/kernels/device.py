"""A card that runs our kernels, or Triton's interpreter in its place."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import NDArray

from backends.checkpoint.tensors import Tensor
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
from backends.torch.arena import page_bytes
from backends.torch.faults import on_device
from backends.torch.kernels.embedding import embed
from backends.torch.kernels.gpu import Gpu
from backends.torch.kernels.graphs import MAX_ROWS, CudaRecorder, Graphs, Recorder
from backends.torch.kernels.matrix import Matrix
from backends.torch.kernels.ops import TritonOps, summed
from backends.torch.kernels.pages import SlabArena
from backends.torch.kernels.tables import PassShape
from backends.torch.recurrent import StateStore
from backends.torch.sampler import Sampler, ids_on_device
from backends.torch.transfer import upload, wait_for


class GraphArena(SlabArena):
    """Graphs hold the last pass's rows, so they live with the engine's pages, not on the model."""

    def __init__(self, shape: PageShape, gpu: Gpu, recorder: Recorder) -> None:
        super().__init__(shape, gpu)
        self.graphs = Graphs(gpu, recorder)


class GraphStateStore(StateStore):
    """For a model whose first layer is recurrent. A cache's first store holds the graphs."""

    def __init__(self, arrays: Sequence[StateArray], gpu: Gpu, recorder: Recorder) -> None:
        super().__init__(arrays, gpu.device)
        self.graphs = Graphs(gpu, recorder)


class TritonDevice:
    def __init__(self, gpu: Gpu, recorder: Callable[[Gpu], Recorder] | None = None) -> None:
        """Without a recorder, it makes no graphs."""
        self._gpu = gpu
        self._recorder = recorder
        self.info = DeviceInfo(
            f"triton ({gpu.name})",
            str(gpu.dtype).removeprefix("torch."),
            step_tokens_on(gpu.device.type),
            batch_invariant=True,
            supports_overlap=gpu.device.type == "cuda",
        )

    @classmethod
    def on(cls, device: str, dtype: str) -> "TritonDevice":
        gpu = Gpu.of(device, dtype)
        return cls(gpu, CudaRecorder if gpu.device.type == "cuda" else None)

    def matrix(
        self,
        parts: Sequence[Tensor],
        bias: NDArray[np.float32] | None = None,
        *,
        has_outliers: bool = False,
    ) -> Matrix:
        return Matrix(parts, None if bias is None else self.vector(bias), self._gpu)

    def vector(self, values: NDArray[np.float32], *, float32: bool = False) -> torch.Tensor:
        return upload(values, self._gpu.device).float()

    def page_bytes(self, shape: PageShape) -> int:
        return page_bytes(shape, self._gpu.dtype)

    def page_store(self, shape: PageShape) -> SlabArena:
        if self._recorder:
            return GraphArena(shape, self._gpu, self._recorder(self._gpu))
        return SlabArena(shape, self._gpu)

    def state_store(self, arrays: Sequence[StateArray]) -> StateStore:
        if self._recorder:
            return GraphStateStore(arrays, self._gpu, self._recorder(self._gpu))
        return StateStore(arrays, self._gpu.device)

    @contextmanager
    def step(self) -> Iterator["TritonStep"]:
        with on_device(), self._gpu.current():
            sampler = Sampler()
            yield TritonStep(self._gpu, sampler)
            sampler.begin_download()


class TritonStep:
    def __init__(self, gpu: Gpu, sampler: Sampler) -> None:
        self._gpu = gpu
        self._sampler = sampler

    def embed(self, table: Matrix, tokens: Sequence[int | PendingToken]) -> torch.Tensor:
        return embed(self._gpu, table, ids_on_device(tokens, self._gpu.device))

    def upload(self, values: NDArray[np.float32]) -> torch.Tensor:
        return upload(values.ravel(), self._gpu.device).float().view(1, *values.shape)

    def download(self, x: torch.Tensor) -> NDArray[np.float32]:
        return np.array(summed(self._gpu, x, torch.float32)[0].cpu().numpy(), order="C")

    def wait(self, x: torch.Tensor) -> None:
        wait_for(x)

    def run(self, stage: Stage, x: torch.Tensor, segments: Sequence[Segment] = ()) -> torch.Tensor:
        tables = segments[0].cache.tables if segments else []
        store = tables[0].store if tables else None
        if isinstance(store, GraphArena | GraphStateStore) and x.shape[1] <= MAX_ROWS:
            return store.graphs.run(stage, x, segments)
        return run_stage(stage, TritonOps(self._gpu, segments, PassShape.of(segments)), x)

    def take(self, x: torch.Tensor, rows: Sequence[int]) -> torch.Tensor:
        if list(rows) == list(range(x.shape[1])):
            return x
        return x.index_select(1, upload(np.array(rows), self._gpu.device))

    def put(
        self, x: torch.Tensor, rows: Sequence[int], values: NDArray[np.float32]
    ) -> torch.Tensor:
        indices = upload(np.array(rows, np.int64), self._gpu.device)
        return summed(self._gpu, x, torch.float32).index_copy_(1, indices, self.upload(values))

    def join(self, parts: Sequence[torch.Tensor]) -> torch.Tensor:
        return torch.cat([summed(self._gpu, part, torch.float32) for part in parts], 2)

    def sample(
        self, logits: torch.Tensor, row_params: Sequence[SamplingParams]
    ) -> Sequence[PendingToken]:
        return self._sampler.sample(summed(self._gpu, logits, torch.float32)[0], row_params)
