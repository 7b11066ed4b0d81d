"""Pages as MLX arrays.

MLX updates an array in place only while nothing else refers to its memory, and otherwise copies
all of it. So no slice of an arena may be held across a write.
"""

from collections.abc import Sequence

import mlx.core as mx
import numpy as np

from backends.cache.arena import Arena
from backends.cache.kinds import PAGE
from backends.cache.store import PageBytes
from backends.mlx.faults import memory_errors
from backends.ops.protocol import PageShape


def page_bytes(shape: PageShape, dtype: mx.Dtype) -> int:
    return shape.layers * 2 * shape.key_heads * PAGE * shape.dim * dtype.size


class MlxArena(Arena):
    def __init__(self, shape: PageShape, dtype: mx.Dtype) -> None:
        super().__init__(page_bytes(shape, dtype))
        # For each layer, its keys and its values: [1, heads, positions, dim]
        empty = (1, shape.key_heads, 0, shape.dim)
        self.layers = [[mx.zeros(empty, dtype) for _ in "kv"] for _ in range(shape.layers)]

    @memory_errors()
    def download(self, page: int) -> PageBytes:
        positions = self._positions(page)
        parts = mx.stack([held[:, :, positions] for pair in self.layers for held in pair])
        return np.array(parts.flatten().view(mx.uint8))

    @memory_errors()
    def upload(self, page: int, content: PageBytes) -> None:
        arrays = [held for pair in self.layers for held in pair]
        _, heads, _, dim = arrays[0].shape
        parts = mx.array(content).view(arrays[0].dtype).reshape(len(arrays), 1, heads, PAGE, dim)
        for index, held in enumerate(arrays):
            held[:, :, self._positions(page)] = parts[index]
        mx.async_eval(arrays)

    def _positions(self, page: int) -> slice:
        (slot,) = self.slots([page])
        return slice(slot * PAGE, (slot + 1) * PAGE)

    @memory_errors()
    def _resize(self, capacity: int) -> None:
        for index, pair in enumerate(self.layers):
            resized = [_resized(held, capacity * PAGE) for held in pair]
            mx.eval(resized)
            self.layers[index] = resized

    @memory_errors()
    def _copy_slots(self, sources: Sequence[int], targets: Sequence[int]) -> None:
        source_slots = mx.array(list(sources))
        for pair in self.layers:
            copies = [gather(held, source_slots) for held in pair]
            mx.eval(copies)
            for held, pages in zip(pair, copies, strict=True):
                for index, slot in enumerate(targets):
                    page = pages[:, :, index * PAGE : (index + 1) * PAGE]
                    held[:, :, slot * PAGE : (slot + 1) * PAGE] = page
            mx.async_eval(pair)


def gather(held: mx.array, slots: mx.array) -> mx.array:
    _, heads, _, dim = held.shape
    by_slot = held.reshape(heads, -1, PAGE, dim)
    return mx.take(by_slot, slots, 1).reshape(1, heads, -1, dim)


def _resized(held: mx.array, positions: int) -> mx.array:
    _, heads, present, dim = held.shape
    kept = min(present, positions)
    resized = mx.zeros((1, heads, positions, dim), held.dtype)
    resized[:, :, :kept] = held[:, :, :kept]
    return resized
