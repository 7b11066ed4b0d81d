"""Pages that kernels find by their addresses, so that the cache grows without moving any."""

from collections.abc import Sequence

import torch

from backends.cache.arena import Arena
from backends.cache.kinds import PAGE
from backends.cache.store import PageBytes
from backends.ops.protocol import PageShape
from backends.torch.arena import page_bytes
from backends.torch.faults import on_device
from backends.torch.kernels.gpu import Gpu
from backends.torch.transfer import bytes_of, fill_from_bytes

SLAB_BYTES = 2**27  # torch's allocator wastes up to a third of blocks the size of one page


def allocate_pages(gpu: Gpu, count: int, shape: PageShape) -> torch.Tensor:
    return gpu.empty(count, shape.layers, 2, shape.key_heads, PAGE, shape.dim)


class SlabArena(Arena):
    def __init__(self, shape: PageShape, gpu: Gpu) -> None:
        super().__init__(page_bytes(shape, gpu.dtype))
        self._shape = shape
        self._gpu = gpu
        self._slabs: list[torch.Tensor] = []
        self._places: list[tuple[int, int]] = []  # for each slot: a slab, and an index in it
        self._addresses: list[int] = []

    def addresses(self, pages: Sequence[int]) -> list[int]:
        return [self._addresses[slot] for slot in self.slots(pages)]

    @on_device()
    def download(self, page: int) -> PageBytes:
        return bytes_of(self._page(self._slot_of[page]))

    @on_device()
    def upload(self, page: int, content: PageBytes) -> None:
        fill_from_bytes(self._page(self._slot_of[page]), content)

    @on_device()
    def _resize(self, capacity: int) -> None:
        try:
            self._resize_slabs(capacity)
        finally:
            self._index_slots()

    def _resize_slabs(self, capacity: int) -> None:
        held = sum(len(slab) for slab in self._slabs)
        while self._slabs and held - len(self._slabs[-1]) >= capacity:
            held -= len(self._slabs.pop())
        if held > capacity:
            self._slabs[-1] = self._slabs[-1][: capacity - held].clone()
        while held < capacity:
            count = min(max(SLAB_BYTES // self._page_bytes, 1), capacity - held)
            self._slabs.append(allocate_pages(self._gpu, count, self._shape))
            held += count

    def _index_slots(self) -> None:
        self._places = []
        self._addresses = []
        for number, slab in enumerate(self._slabs):
            self._places += [(number, index) for index in range(len(slab))]
            self._addresses += page_addresses(slab)

    @on_device()
    def _copy_slots(self, sources: Sequence[int], targets: Sequence[int]) -> None:
        """No target is also a source, since these pages are never lined up."""
        for source, target in zip(sources, targets, strict=True):
            self._page(target).copy_(self._page(source))

    def _page(self, slot: int) -> torch.Tensor:
        slab, index = self._places[slot]
        return self._slabs[slab][index]


def page_addresses(slab: torch.Tensor) -> range:
    start = slab.data_ptr()
    return range(start, start + slab.nbytes, slab.nbytes // len(slab))
