"""Recurrent states as MLX arrays.

MLX copies a whole array to update it while a launch still reads it, so states cannot lie in an
arena. The states of one pass are instead the rows of a batch, whose arrays the pass replaces.
While the same requests share their passes, no state is gathered or scattered.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

import mlx.core as mx
import numpy as np

from backends.cache.store import PageBytes, PageStore
from backends.mlx.faults import memory_errors
from backends.ops.protocol import StateArray, state_bytes


@dataclass(eq=False)
class StateBatch:
    pages: Sequence[int]  # of its rows; some may have been freed
    arrays: list[mx.array]  # for each StateArray: [pages, *shape], in float32


class StateStore(PageStore):
    """A new state holds zeros, so the ops need not treat position 0 apart."""

    def __init__(self, arrays: Sequence[StateArray]) -> None:
        self._arrays = arrays
        self._page_bytes = state_bytes(arrays)
        self._batch_of: dict[int, StateBatch] = {}
        self._ids = count()

    def allocate(self) -> int:
        self.trim(0)  # the pool counts on a new page using up spare memory
        page = next(self._ids)
        zero = mx.array(0, mx.float32)
        zeros = [mx.broadcast_to(zero, (1, *array.shape)) for array in self._arrays]
        self._hold(StateBatch([page], zeros))
        return page

    def free(self, page: int) -> None:
        del self._batch_of[page]

    def copy(self, source: int, target: int) -> None:
        self._hold(StateBatch([target], self._copied([source])))

    @memory_errors()
    def download(self, page: int) -> PageBytes:
        floats = mx.concatenate([array.flatten() for array in self._gathered([page])])
        return np.array(floats).view(np.uint8)

    @memory_errors()
    def upload(self, page: int, content: PageBytes) -> None:
        ends = np.cumsum([array.size for array in self._arrays])
        parts = zip(np.split(content.view(np.float32), ends[:-1]), self._arrays, strict=True)
        self._hold(StateBatch([page], [mx.array(part.reshape(1, *a.shape)) for part, a in parts]))

    @property
    def spare_bytes(self) -> int:
        """The rows of freed pages."""
        rows = sum(len(batch.pages) for batch in set(self._batch_of.values()))
        return (rows - len(self._batch_of)) * self._page_bytes

    def trim(self, max_spare_bytes: int) -> None:
        if self.spare_bytes > max_spare_bytes:
            for batch in set(self._batch_of.values()):
                self._shrink(batch)

    def batch(self, pages: Sequence[int]) -> StateBatch:
        """The batch of just these pages, in this order."""
        sources = self._batches(pages)
        if sources[0].pages == pages:
            return sources[0]
        batch = StateBatch(pages, self._gathered(pages))
        self._hold(batch)
        for source in sources:
            self._shrink(source)
        return batch

    def _shrink(self, batch: StateBatch) -> None:
        """Drops the rows of pages that were freed, or that have moved to another batch."""
        pages = [page for page in batch.pages if self._batch_of.get(page) is batch]
        if 0 < len(pages) < len(batch.pages):
            self._hold(StateBatch(pages, self._copied(pages)))

    @memory_errors()
    def _copied(self, pages: Sequence[int]) -> list[mx.array]:
        arrays = self._gathered(pages)
        mx.async_eval(arrays)  # until then, they would keep the whole of their source
        return arrays

    def _gathered(self, pages: Sequence[int]) -> list[mx.array]:
        sources = self._batches(pages)
        arrays = [
            mx.concatenate(list(parts)) if len(parts) > 1 else parts[0]
            for parts in zip(*(source.arrays for source in sources), strict=True)
        ]
        rows = [(source, page) for source in sources for page in source.pages]
        wanted = [(self._batch_of[page], page) for page in pages]
        if rows == wanted:
            return arrays
        indices = mx.array([rows.index(row) for row in wanted])
        return [mx.take(array, indices, 0) for array in arrays]

    def _batches(self, pages: Sequence[int]) -> list[StateBatch]:
        return list(dict.fromkeys(self._batch_of[page] for page in pages))

    def _hold(self, batch: StateBatch) -> None:
        self._batch_of.update(dict.fromkeys(batch.pages, batch))
