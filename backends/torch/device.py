"""The ops in torch, for any of its devices."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from backends.checkpoint.tensors import Tensor
from backends.ops.masks import capacity_for
from backends.ops.protocol import Activation, Attention, Heads, Norm, Segment, Stage
from backends.protocol import Choice, DeviceLost, Pick, Span
from backends.torch.attention import Layout, TorchStore
from backends.torch.matrix import Matrix
from backends.torch.sampler import Sampler
from backends.torch.transfer import upload
from backends.wrapper import Wrapper

ACTIVATIONS: dict[Activation, Any] = {
    "silu": functional.silu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "relu": functional.relu,
}


class TorchBackend(Wrapper):
    @torch.inference_mode()
    def forward(self, spans: Sequence[Span[Any]]) -> Sequence[Sequence[Choice]]:
        try:
            return self.inner.forward(spans)
        except torch.AcceleratorError as fault:  # running out of memory is another class
            raise DeviceLost(str(fault)) from fault

    @torch.inference_mode()
    def fork(self, cache: Any, length: int) -> Any:
        return self.inner.fork(cache, length)


class TorchDevice:
    batch_invariant = False

    def __init__(self, device: str, dtype: str) -> None:
        self.name, self.dtype_name = f"torch ({device})", dtype
        self.device = torch.device(device)
        self.dtype: torch.dtype = getattr(torch, dtype)

    def matrix(
        self,
        parts: Sequence[Tensor],
        bias: NDArray[np.float32] | None = None,
        *,
        spiky_input: bool = False,
    ) -> Matrix:
        return Matrix(parts, None if bias is None else self.constant(bias), self.device, self.dtype)

    def constant(self, values: NDArray[np.float32]) -> torch.Tensor:
        return upload(values, self.device).to(self.dtype)

    def store(self, layers: int, heads: Heads) -> TorchStore:
        return TorchStore()

    def store_bytes(self, layers: int, heads: Heads, length: int) -> int:
        return layers * 2 * heads.keys * heads.dim * capacity_for(length) * self.dtype.itemsize

    def begin(self) -> "TorchStep":
        return TorchStep(self.device, self.dtype)


class TorchStep:
    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        self._device, self._dtype = device, dtype
        self._sampler = Sampler()

    def embed(self, table: Matrix, tokens: Sequence[int]) -> torch.Tensor:
        return table.parts[0].rows(upload(np.array(tokens), self._device))

    def lay_out(self, segments: Sequence[Segment]) -> Layout:
        return Layout(segments, self._device, self._dtype)

    def run(self, stage: Stage, x: torch.Tensor, *layouts: Layout) -> Any:
        return stage(self, x, *layouts)

    def linear(
        self,
        x: torch.Tensor,
        matrix: Matrix,
        *,
        norm: Norm | None = None,
        residual: torch.Tensor | None = None,
    ) -> torch.Tensor:
        out = matrix.apply(_normed(x, norm) if norm else x)
        return out if residual is None else out.add_(residual)

    def activate(self, x: torch.Tensor, activation: Activation, *, gated: bool) -> Any:
        if not gated:
            return ACTIVATIONS[activation](x)
        gate, up = x.chunk(2, 1)
        return ACTIVATIONS[activation](gate).mul_(up)

    def attend(self, qkv: torch.Tensor, layout: Layout, layer: int, attention: Attention) -> Any:
        queries, keys = attention.heads.queries, attention.heads.keys
        heads = qkv.unflatten(1, (-1, attention.heads.dim))
        if attention.query_norm and attention.key_norm:
            for part, norm in (
                (slice(queries), attention.query_norm),
                (slice(queries, -keys), attention.key_norm),
            ):
                heads[:, part] = _normed(heads[:, part], norm)
        layout.rotate(heads[:, :-keys])
        layout.write(heads[:, queries:], layer)
        return layout.read(heads[:, :queries], layer, attention)

    def remember(self, kv: torch.Tensor, layout: Layout, layer: int, attention: Attention) -> None:
        layout.write(kv.unflatten(1, (-1, attention.heads.dim)), layer)

    def recall(
        self, queries: torch.Tensor, layout: Layout, layer: int, attention: Attention
    ) -> Any:
        return layout.read(queries.unflatten(1, (-1, attention.heads.dim)), layer, attention)

    def take(self, x: torch.Tensor, rows: Sequence[int]) -> torch.Tensor:
        return x[upload(np.array(rows), self._device)]

    def choose(self, logits: torch.Tensor, picks: Sequence[Pick]) -> None:
        self._sampler.choose(logits, picks)

    def finish(self) -> list[Choice]:
        return self._sampler.choices()


def _normed(x: torch.Tensor, norm: Norm) -> torch.Tensor:
    return functional.rms_norm(x, norm.gain.shape, norm.gain, norm.epsilon)
