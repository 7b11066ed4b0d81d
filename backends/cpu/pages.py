"""Pages in the host's memory. A page's id is its address, so kernels read a page table as it is."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from backends.cache.kinds import PAGE
from backends.cache.store import PageStore
from backends.cpu.buffers import address_of, aligned_zeros
from backends.cpu.target import round_up


@dataclass(frozen=True)
class PageFormat:
    panel: int
    item_bytes: int

    def head_bytes(self, dim: int) -> int:
        """The keys and values of one head in one layer."""
        return 2 * PAGE * round_up(dim, self.panel) * self.item_bytes


class CpuPageStore(PageStore):
    def __init__(self, page_bytes: int) -> None:
        self.buffers: dict[int, NDArray[np.uint8]] = {}
        self._page_bytes = page_bytes

    def allocate(self) -> int:
        buffer = aligned_zeros((self._page_bytes,), np.uint8)
        address = address_of(buffer)
        self.buffers[address] = buffer
        return address

    def free(self, page: int) -> None:
        del self.buffers[page]

    def copy(self, source: int, target: int) -> None:
        self.buffers[target][:] = self.buffers[source]
