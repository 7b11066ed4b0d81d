"""Pages on a torch device."""

from collections.abc import Sequence

import numpy as np
import torch

from backends.cache.arena import MIN_GROWTH, Arena
from backends.cache.kinds import PAGE
from backends.cache.store import PageBytes
from backends.ops.protocol import PageShape
from backends.torch.faults import on_device
from backends.torch.transfer import bytes_of, fill_from_bytes, upload

# CUDA's allocator cannot reuse an outgrown array for a larger one, so there an arena starts large.
CUDA_MIN_GROWTH = 32_768 // PAGE


def page_bytes(shape: PageShape, dtype: torch.dtype) -> int:
    return shape.layers * 2 * shape.key_heads * PAGE * shape.dim * dtype.itemsize


class TorchArena(Arena):
    def __init__(self, shape: PageShape, device: torch.device, dtype: torch.dtype) -> None:
        min_growth = CUDA_MIN_GROWTH if device.type == "cuda" else MIN_GROWTH
        super().__init__(page_bytes(shape, dtype), min_growth)
        self._device = device
        empty = torch.empty(2, shape.key_heads, 0, shape.dim, device=device, dtype=dtype)
        self.layers = [empty] * shape.layers  # each [keys and values, heads, positions, dim]

    def gather(self, layer: int, slots: torch.Tensor) -> torch.Tensor:
        return self._by_slot(layer).index_select(2, slots).flatten(2, 3)

    @on_device()
    def download(self, page: int) -> PageBytes:
        return bytes_of(torch.stack(self._layers_of(page)))

    @on_device()
    def upload(self, page: int, content: PageBytes) -> None:
        parts = np.split(content, len(self.layers))
        for held, part in zip(self._layers_of(page), parts, strict=True):
            fill_from_bytes(held, part)

    def _layers_of(self, page: int) -> list[torch.Tensor]:
        (slot,) = self.slots([page])
        return [self._by_slot(layer)[:, :, slot] for layer in range(len(self.layers))]

    @on_device()
    def _resize(self, capacity: int) -> None:
        for index, old in enumerate(self.layers):
            _, heads, positions, dim = old.shape
            new = old.new_empty(2, heads, capacity * PAGE, dim)
            kept = min(positions, capacity * PAGE)
            new[:, :, :kept] = old[:, :, :kept]
            self.layers[index] = new

    @on_device()
    def _copy_slots(self, sources: Sequence[int], targets: Sequence[int]) -> None:
        source_slots, target_slots = upload(np.array([sources, targets]), self._device)
        for index in range(len(self.layers)):
            pages = self._by_slot(index)
            pages.index_copy_(2, target_slots, pages.index_select(2, source_slots))

    def _by_slot(self, layer: int) -> torch.Tensor:
        return torch.unflatten(self.layers[layer], 2, (-1, PAGE))
