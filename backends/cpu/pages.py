"""Keys and values in pages. A fork shares its source's pages until either writes to one."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from backends.cpu.buffers import address_of, aligned_zeros
from backends.cpu.target import PAGE, round_up


@dataclass(frozen=True)
class PageShape:
    layers: int
    key_heads: int
    head_bytes: int  # the keys and values of one head in one layer

    @property
    def layer_bytes(self) -> int:
        return self.key_heads * self.head_bytes

    def bytes_for(self, length: int) -> int:
        return _pages_for(length) * self.layers * self.layer_bytes


class Page:
    def __init__(self, size: int) -> None:
        self.bytes: NDArray[np.uint8] = aligned_zeros((size,), np.uint8)
        self.address = address_of(self.bytes)
        self.shared = False  # once set, nobody writes to it again

    def copy(self) -> "Page":
        page = Page(len(self.bytes))
        page.bytes[:] = self.bytes
        return page


class PagedStore:
    def __init__(self, shape: PageShape) -> None:
        self.shape = shape
        self.length = 0
        self.pages: list[Page] = []

    def fork(self, length: int) -> "PagedStore":
        forked = PagedStore(self.shape)
        forked.length = length
        forked.pages = self.pages[: _pages_for(length)]
        for page in forked.pages:
            page.shared = True
        return forked

    def reserve(self, position: int, count: int) -> None:
        """Makes `count` positions writable from `position`, and forgets all later ones."""
        if position > self.length:
            raise ValueError(f"position {position} leaves a gap after {self.length} tokens")
        self.length = position + count
        del self.pages[_pages_for(position) :]
        if position % PAGE and self.pages[-1].shared:
            self.pages[-1] = self.pages[-1].copy()
        while len(self.pages) < _pages_for(self.length):
            self.pages.append(Page(self.shape.bytes_for(PAGE)))


def _pages_for(length: int) -> int:
    return round_up(length, PAGE) // PAGE
