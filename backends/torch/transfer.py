"""The only ways between the host and a torch device. On CUDA, only those named so wait."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from backends.checkpoint.tensors import BFLOAT16

MAX_PINNED_BYTES = 2**22  # torch never gives pinned memory back, so weights do without


def upload(array: NDArray[Any], device: torch.device) -> torch.Tensor:
    return _on_host(array, device).to(device, non_blocking=device.type == "cuda")


def upload_into(tensor: torch.Tensor, array: NDArray[Any]) -> None:
    tensor.copy_(_on_host(array, tensor.device), non_blocking=tensor.is_cuda)


def bytes_of(tensor: torch.Tensor) -> NDArray[np.uint8]:
    """A copy on the host. It waits."""
    copy = tensor.to("cpu", copy=True, memory_format=torch.contiguous_format)
    return copy.flatten().view(torch.uint8).numpy()


def fill_from_bytes(tensor: torch.Tensor, content: NDArray[np.uint8]) -> None:
    """It waits."""
    tensor.copy_(torch.from_numpy(content).view(tensor.dtype).view(tensor.shape))


def wait_for(tensor: torch.Tensor) -> None:
    if tensor.is_cuda:
        torch.cuda.current_stream(tensor.device).synchronize()
    elif tensor.is_mps:
        torch.mps.synchronize()


class Download:
    """It is queued at once, so that waiting for it does not wait for the passes begun after it."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self._tensor = tensor
        self._arrived = None
        if tensor.is_cuda:
            self._tensor = tensor.to("cpu", non_blocking=True)
            self._arrived = torch.cuda.current_stream(tensor.device).record_event()

    def wait(self) -> list[float]:
        if self._arrived:
            self._arrived.synchronize()
        return self._tensor.tolist()


def _on_host(array: NDArray[Any], device: torch.device) -> torch.Tensor:
    if array.dtype == BFLOAT16:
        return _on_host(array.view(np.int16), device).view(torch.bfloat16)
    host = torch.from_numpy(np.require(array, requirements=["C", "W"]))
    # A copy from memory that is not pinned may first wait for the queue to drain.
    pins = device.type == "cuda" and host.nbytes <= MAX_PINNED_BYTES
    return host.pin_memory() if pins else host
