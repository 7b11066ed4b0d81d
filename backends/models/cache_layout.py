"""Gives each layer its place in the cache, as a model is built."""

from collections import Counter
from dataclasses import dataclass

from backends.cache.kinds import MAX_TENTATIVE, CacheKind, Cross, Full, Recurrent, Window
from backends.cache.store import PageStore
from backends.ops.protocol import CacheLayer, Device, PageShape, StateArray, state_bytes


@dataclass(frozen=True)
class LayerGroup:
    """Attention layers that agree in all of this share their pages."""

    key_heads: int
    dim: int
    window: int | None
    cross: bool


class CacheLayout:
    def __init__(self) -> None:
        # In the order of the cache's groups. None stands for the recurrent state.
        self._counts: Counter[LayerGroup | None] = Counter()
        self._arrays: list[StateArray] = []

    def next_layer(self, group: LayerGroup | None) -> CacheLayer:
        index = self._counts[group]
        self._counts[group] += 1
        return CacheLayer(list(self._counts).index(group), index)

    def next_array(self, *shape: int) -> StateArray:
        place = self.next_layer(None)
        offset = sum(array.size for array in self._arrays)
        self._arrays.append(StateArray(place.group, place.index, offset, shape))
        return self._arrays[-1]

    def kinds(self, device: Device, context: int) -> list[CacheKind]:
        return [self._kind(group, device, context) for group in self._counts]

    def create_stores(self, device: Device) -> list[PageStore]:
        return [
            device.page_store(self._shape(group)) if group else device.state_store(self._arrays)
            for group in self._counts
        ]

    def _shape(self, group: LayerGroup) -> PageShape:
        return PageShape(self._counts[group], group.key_heads, group.dim)

    def _kind(self, group: LayerGroup | None, device: Device, context: int) -> CacheKind:
        if group is None:
            return Recurrent(state_bytes(self._arrays), max_tentative=MAX_TENTATIVE)
        page_bytes = device.page_bytes(self._shape(group))
        if group.cross:
            return Cross(page_bytes)
        if group.window and group.window < context:
            return Window(page_bytes, group.window)
        return Full(page_bytes)
