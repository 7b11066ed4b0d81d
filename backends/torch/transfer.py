"""The only two ways between the host and a torch device."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from backends.checkpoint.tensors import BFLOAT16


def upload(array: NDArray[Any], device: torch.device) -> torch.Tensor:
    if array.dtype == BFLOAT16:
        return upload(array.view(np.int16), device).view(torch.bfloat16)
    host = torch.from_numpy(np.require(array, requirements=["C", "W"]))
    # CUDA stages the bytes before it returns, so nothing need wait for the queue to drain.
    return host.to(device, non_blocking=device.type == "cuda")


def download(tensor: torch.Tensor) -> list[float]:
    """Waits for the device. A step does it once."""
    return tensor.tolist()
