"""Pages in the host's memory. A page's id is its address, so kernels read a page table as it is."""

import numpy as np
from numpy.typing import NDArray

from backends.cache.kinds import PAGE
from backends.cache.store import PageBytes, PageStore
from backends.cpu.buffers import address_of, aligned_zeros
from backends.cpu.page_format import PageFormat
from backends.ops.protocol import PageShape


def page_bytes(page_format: PageFormat, shape: PageShape) -> int:
    return shape.layers * shape.key_heads * page_format.head_bytes(shape.dim)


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

    def download(self, page: int) -> PageBytes:
        return self.buffers[page].copy()

    def upload(self, page: int, content: PageBytes) -> None:
        self.buffers[page][:] = content


class CpuKvStore(CpuPageStore):
    """It knows where a position lies in a page: see page_format.py."""

    def __init__(self, page_format: PageFormat, shape: PageShape) -> None:
        super().__init__(page_bytes(page_format, shape))
        self._panel = page_format.panel
        self._heads = shape.layers * shape.key_heads
        self._keys_bytes = page_format.keys_bytes(shape.dim)
        self._value_row_bytes = page_format.value_row_bytes

    def copy_positions(self, source: int, target: int, positions: range) -> None:
        source_keys, source_values = self._keys_and_values(source)
        target_keys, target_values = self._keys_and_values(target)
        start = positions.start
        stop = positions.stop
        # Keys go by whole panels, whose bytes lie in a row.
        panels = slice(start // self._panel, -(-stop // self._panel))
        target_keys[:, panels] = source_keys[:, panels]
        target_values[:, :, start:stop] = source_values[:, :, start:stop]

    def _keys_and_values(self, page: int) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
        """[heads, panels of positions, bytes] and [heads, panels of columns, positions, bytes]"""
        heads = self.buffers[page].reshape(self._heads, -1)
        keys = heads[:, : self._keys_bytes].reshape(self._heads, PAGE // self._panel, -1)
        values = heads[:, self._keys_bytes :].reshape(self._heads, -1, PAGE, self._value_row_bytes)
        return keys, values
