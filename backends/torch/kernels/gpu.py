"""The card that kernels are launched on."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch


@dataclass(frozen=True)
class Launch:
    kernel: Any
    grid: tuple[int, ...]
    arguments: Mapping[str, Any]

    def run(self) -> None:
        self.kernel[self.grid](**self.arguments)


@dataclass(frozen=True)
class Gpu:
    """The defaults are those of the least card that the kernels support."""

    device: torch.device
    dtype: torch.dtype  # of weights, keys, values and the inputs of products
    name: str = "interpreter"
    capability: int = 86
    shared_memory: int = 99 * 1024  # bytes that one program may use
    submit: Callable[[Launch], None] = Launch.run  # a benchmark may count launches instead

    @classmethod
    def of(cls, device: str, dtype: str) -> "Gpu":
        torch_device = torch.device(device)
        torch_dtype = getattr(torch, dtype)
        if torch_device.type != "cuda":
            return cls(torch_device, torch_dtype)
        card = torch.cuda.get_device_properties(torch_device)
        capability = 10 * card.major + card.minor
        shared_memory = card.shared_memory_per_block_optin
        return cls(torch_device, torch_dtype, card.name, capability, shared_memory)

    def current(self) -> AbstractContextManager[object]:
        """Triton launches on torch's current card, wherever the arguments are."""
        return torch.cuda.device(self.device) if self.device.type == "cuda" else nullcontext()

    def empty(self, *shape: int, dtype: torch.dtype | None = None) -> torch.Tensor:
        return torch.empty(shape, dtype=dtype or self.dtype, device=self.device)

    def launch(self, kernel: Any, grid: tuple[int, ...], **arguments: Any) -> None:
        # Left to itself, the compiler may fuse a multiply and an add for one tile and not another.
        self.submit(Launch(kernel, grid, {**arguments, "enable_fp_fusion": False}))
