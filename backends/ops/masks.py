"""Which keys a span's queries see, for devices whose attention takes a mask."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backends.ops.protocol import Attention, Segment

STORE_BLOCK = 128  # such a device's store grows by this many positions, not by each token


def capacity_for(length: int) -> int:
    return -(-length // STORE_BLOCK) * STORE_BLOCK


@dataclass(frozen=True)
class View:
    position: int
    count: int
    length: int  # of the store

    def first_key(self, attention: Attention) -> int:
        return max(0, self.position + 1 - attention.window) if attention.window else 0

    def hides_keys(self, attention: Attention) -> bool:
        return attention.causal and self.count > 1

    def distances(self, attention: Attention) -> NDArray[np.int32]:
        """[count, keys]: key position minus query position."""
        keys = np.arange(self.first_key(attention), self.length, dtype=np.int32)
        return keys - np.arange(self.position, self.position + self.count, dtype=np.int32)[:, None]

    def visible(self, attention: Attention) -> NDArray[np.bool_]:
        distances = self.distances(attention)
        return (distances <= 0) & (distances > -(attention.window or self.length))

    def bias_columns(self, attention: Attention, reach: int) -> NDArray[np.int32]:
        return np.asarray(self.distances(attention).clip(-reach, reach) + reach)


def claim(segment: Segment, store: Any) -> View:
    """Sets the store's length to where the segment ends."""
    if segment.position is not None:
        if segment.position > store.length:
            raise ValueError(
                f"position {segment.position} leaves a gap after {store.length} tokens"
            )
        store.length = segment.position + segment.count
    return View(segment.position or 0, segment.count, store.length)


def mask_key(attention: Attention) -> tuple[bool, int | None, int]:
    """Layers that agree in this can share their masks."""
    return attention.causal, attention.window, id(attention.distance_bias)
