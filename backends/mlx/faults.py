"""MLX's faults, as the seam names them."""

from collections.abc import Iterator
from contextlib import contextmanager

_MEMORY_MESSAGES = ("malloc", "Insufficient Memory", "out of memory")


@contextmanager
def memory_errors() -> Iterator[None]:
    try:
        yield
    except RuntimeError as fault:
        if any(message in str(fault) for message in _MEMORY_MESSAGES):
            raise MemoryError(str(fault)) from fault
        raise
