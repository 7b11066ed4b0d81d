"""Any of torch's devices: it holds weights, makes arenas, and begins steps."""

from collections.abc import Iterator, Sequence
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
from backends.torch.arena import TorchArena, page_bytes
from backends.torch.faults import on_device
from backends.torch.matrix import Matrix
from backends.torch.ops import TorchOps
from backends.torch.recurrent import StateStore
from backends.torch.sampler import Sampler, ids_on_device
from backends.torch.transfer import upload, wait_for


class TorchDevice:
    def __init__(self, device: str, dtype: str, *, expand: bool = False) -> None:
        """With `expand`, quantised weights are held as floats."""
        self._device = torch.device(device)
        self._dtype: torch.dtype = getattr(torch, dtype)
        self._expand = expand
        self.info = DeviceInfo(
            f"torch ({device})" + (" expanded" if expand else ""),
            dtype,
            step_tokens_on(self._device.type),
            supports_overlap=self._device.type == "cuda",
        )

    def matrix(
        self,
        parts: Sequence[Tensor],
        bias: NDArray[np.float32] | None = None,
        *,
        has_outliers: bool = False,
    ) -> Matrix:
        bias_vector = None if bias is None else self.vector(bias)
        return Matrix(parts, bias_vector, self._device, self._dtype, expand=self._expand)

    def vector(self, values: NDArray[np.float32], *, float32: bool = False) -> torch.Tensor:
        return upload(values, self._device).to(torch.float32 if float32 else self._dtype)

    def page_bytes(self, shape: PageShape) -> int:
        return page_bytes(shape, self._dtype)

    def page_store(self, shape: PageShape) -> TorchArena:
        return TorchArena(shape, self._device, self._dtype)

    def state_store(self, arrays: Sequence[StateArray]) -> StateStore:
        return StateStore(arrays, self._device)

    @contextmanager
    def step(self) -> Iterator["TorchStep"]:
        with on_device():
            sampler = Sampler()
            yield TorchStep(self._device, self._dtype, sampler)
            sampler.begin_download()


class TorchStep:
    def __init__(self, device: torch.device, dtype: torch.dtype, sampler: Sampler) -> None:
        self._device = device
        self._dtype = dtype
        self._sampler = sampler

    def embed(self, table: Matrix, tokens: Sequence[int | PendingToken]) -> torch.Tensor:
        return table.parts[0].rows(ids_on_device(tokens, self._device))

    def upload(self, values: NDArray[np.float32]) -> torch.Tensor:
        return upload(values, self._device).to(self._dtype)

    def download(self, x: torch.Tensor) -> NDArray[np.float32]:
        return np.array(x.float().cpu().numpy(), order="C")

    def wait(self, x: torch.Tensor) -> None:
        wait_for(x)

    def run(self, stage: Stage, x: torch.Tensor, segments: Sequence[Segment] = ()) -> torch.Tensor:
        return run_stage(stage, TorchOps(segments), x)

    def take(self, x: torch.Tensor, rows: Sequence[int]) -> torch.Tensor:
        return x[upload(np.array(rows), self._device)]

    def put(
        self, x: torch.Tensor, rows: Sequence[int], values: NDArray[np.float32]
    ) -> torch.Tensor:
        return x.index_copy(0, upload(np.array(rows, np.int64), self._device), self.upload(values))

    def join(self, parts: Sequence[torch.Tensor]) -> torch.Tensor:
        return torch.cat(list(parts), 1)

    def sample(
        self, logits: torch.Tensor, row_params: Sequence[SamplingParams]
    ) -> Sequence[PendingToken]:
        return self._sampler.sample(logits, row_params)
