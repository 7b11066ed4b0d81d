"""torch's faults, as the seam names them."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from backends.protocol import DeviceLost

# The CPU, MPS and cuBLAS report a lack of memory as a plain RuntimeError.
_MEMORY_MESSAGES = ("can't allocate memory", "out of memory", "ALLOC_FAILED")


@contextmanager
def on_device() -> Iterator[None]:
    """All of torch's work for a request runs inside this."""
    try:
        with torch.inference_mode():
            yield
    except RuntimeError as fault:
        lacks_memory = any(message in str(fault) for message in _MEMORY_MESSAGES)
        if lacks_memory or isinstance(fault, torch.OutOfMemoryError):
            raise MemoryError(str(fault)) from fault
        if isinstance(fault, torch.AcceleratorError):
            raise DeviceLost(str(fault)) from fault
        raise
