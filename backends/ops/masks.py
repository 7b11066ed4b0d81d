"""Which keys a segment's queries see, for devices whose attention takes a mask."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from backends.ops.protocol import Attention, Segment, V


@dataclass(frozen=True)
class AttentionMask:
    queries: range  # positions
    keys: range  # the positions that any of the queries sees
    lookahead: int  # how many later positions a query sees
    window: int | None

    @classmethod
    def of(cls, segment: Segment, attention: Attention[V], *, cross: bool) -> "AttentionMask":
        keys = range(len(segment.cache.prompt) if cross else segment.end)
        if attention.window:
            keys = keys[max(0, segment.position + 1 - attention.window) :]
        lookahead = min(attention.lookahead(bidirectional=segment.bidirectional), keys.stop)
        return cls(range(segment.position, segment.end), keys, lookahead, attention.window)

    @property
    def causal(self) -> bool:
        return self.lookahead == 0

    @property
    def hides_later_keys(self) -> bool:
        return self.queries.start + self.lookahead < self.keys.stop - 1

    @property
    def hides_keys(self) -> bool:
        return self.hides_later_keys or bool(self.window and len(self.keys) > self.window)

    def visible(self) -> NDArray[np.bool_]:
        """[queries, keys], true where the query sees the key."""
        distances = self._distances()
        visible = distances <= self.lookahead
        if self.window:
            visible &= distances > -self.window
        return visible

    def bias_columns(self, reach: int) -> NDArray[np.int32]:
        return np.asarray(self._distances().clip(-reach, reach) + reach)

    def _distances(self) -> NDArray[np.int32]:
        """Key position minus query position."""
        keys = np.arange(self.keys.start, self.keys.stop, dtype=np.int32)
        queries = np.arange(self.queries.start, self.queries.stop, dtype=np.int32)
        return keys - queries[:, None]


def mask_cache_key(attention: Attention[V]) -> tuple[object, ...]:
    """Layers that agree in this can share their masks and their slots in the cache."""
    group = attention.cache.group if attention.cache else None
    reach = (attention.causal, attention.window, attention.sees_whole_picture)
    return group, attention.heads, reach, id(attention.position_bias)
