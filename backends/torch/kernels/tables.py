"""All that kernels learn about a pass: its positions, tiles and pages, as arrays on the card.

Kernels read these rather than arguments, so a captured step can be replayed for another pass.
Padding is zeros, which kernels skip.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias, cast

import numpy as np
import triton.language as tl
from numpy.typing import NDArray

from backends.cache.kinds import PAGE, pages_for
from backends.ops.protocol import Segment
from backends.ops.rope import QueryScale, Rope
from backends.torch.kernels.pages import SlabArena

UNLIMITED = 2**30  # positions; it leaves room for a sum in 32 bits

Arrays: TypeAlias = tuple[NDArray[Any], ...]


class QueryTile(NamedTuple):
    """Some of a segment's queries that share a key head. A query is one head of one row."""

    first_row: int  # of the segment
    first_position: int
    first_query: int  # within the segment
    query_stop: int
    first_key: int = 0
    key_stop: int = 0
    page_zero: int = 0  # where the segment's page 0 would be among the addresses
    lookahead: int = 0  # how many later positions a query sees


TILE_FIELDS = tl.constexpr(len(QueryTile._fields))


@dataclass(frozen=True)
class PassShape:
    """Upper bounds on a pass. They decide its launches, and the sizes of its tables."""

    rows: int
    segments: int
    keys: int  # of one segment

    @classmethod
    def of(cls, segments: Sequence[Segment]) -> "PassShape":
        rows = sum(segment.count for segment in segments)
        keys = [max(segment.end, len(segment.cache.prompt)) for segment in segments]
        return cls(rows, len(segments), max(keys, default=0))


class Table(Protocol):
    """Equal tables are built once for a pass. Their arrays' sizes follow from its shape alone."""

    def __hash__(self) -> int: ...

    def build(self, segments: Sequence[Segment], shape: PassShape) -> Arrays: ...


@dataclass(frozen=True)
class SpareRows:
    """How many of a graph's last rows belong to no segment."""

    def build(self, segments: Sequence[Segment], shape: PassShape) -> Arrays:
        return (np.array([shape.rows - sum(segment.count for segment in segments)], np.int32),)


@dataclass(frozen=True)
class QueryScaleTable:
    scale: QueryScale

    def build(self, segments: Sequence[Segment], shape: PassShape) -> Arrays:
        parts = [self.scale.factors(segment.position, segment.count) for segment in segments]
        return (padded(np.concatenate(parts), shape.rows),)


@dataclass(frozen=True)
class RopeTable:
    rope: Rope

    def build(self, segments: Sequence[Segment], shape: PassShape) -> Arrays:
        """[rows, 2, pairs]: cosines and sines, the same as on every other device."""
        parts = [segment.cos_sin(self.rope) for segment in segments]
        return (padded(np.concatenate(parts), shape.rows),)


@dataclass(frozen=True)
class AttentionTable:
    """For all layers of one kind."""

    pages: int | range  # a group of the cache, or the addresses of an encoder's scratch pages
    group_size: int  # query heads for each key head
    tile_queries: int
    lookahead: int
    picture_lookahead: int  # in a bidirectional segment
    window: int | None
    cross: bool

    def build(self, segments: Sequence[Segment], shape: PassShape) -> Arrays:
        """The slots, the tiles, and the addresses of the pages that the segments see.

        A row's slot is the address of the page that takes its key, and its place in that page.
        """
        slots: list[tuple[int, int]] = []
        tiles: list[QueryTile] = []
        addresses: list[int] = []
        first_row = 0
        for segment in segments:
            keys = self._keys(segment, segment.position, segment.end)
            seen = range(keys.start // PAGE, pages_for(keys.stop))
            page_zero = len(addresses) - seen.start
            addresses += self._addresses(segment, seen, len(addresses))
            # In cross-attention only the encoder writes, and a reply may outgrow its source.
            written = range(segment.position, min(segment.end, keys.stop))
            slots += [(addresses[page_zero + at // PAGE], at % PAGE) for at in written]
            slots += [(0, 0)] * (segment.count - len(written))
            tiles += self._tiles(segment, first_row, page_zero)
            first_row += segment.count

        # A graph's spare rows see no keys. Without tiles, they would be left as garbage.
        for first, stop in self._query_ranges(shape.rows - first_row):
            tiles.append(QueryTile(first_row, 0, first, stop))
        size = self.tile_queries
        ragged_ends = min(shape.segments + 1, shape.rows)
        max_tiles = (shape.rows * self.group_size + ragged_ends * (size - 1)) // size
        return (
            padded(np.array(slots, np.int64), shape.rows),
            padded(np.array(tiles, np.int32), max_tiles),
            padded(np.array(addresses, np.int64), shape.segments * pages_for(shape.keys)),
        )

    def _tiles(self, segment: Segment, first_row: int, page_zero: int) -> Iterator[QueryTile]:
        for first, stop in self._query_ranges(segment.count):
            start_position = segment.position + first // self.group_size
            end_position = segment.position + (stop - 1) // self.group_size + 1
            keys = self._keys(segment, start_position, end_position)
            seen = (keys.start, keys.stop, page_zero, self._lookahead(segment))
            yield QueryTile(first_row, segment.position, first, stop, *seen)

    def _query_ranges(self, rows: int) -> Iterator[tuple[int, int]]:
        queries = rows * self.group_size
        for first in range(0, queries, self.tile_queries):
            yield first, min(first + self.tile_queries, queries)

    def _keys(self, segment: Segment, position: int, end: int) -> range:
        """What any query from `position` up to `end` sees."""
        if self.cross:
            return range(len(segment.cache.prompt))
        first = max(0, position + 1 - self.window) if self.window else 0
        return range(first, min(end + self._lookahead(segment), segment.end))

    def _lookahead(self, segment: Segment) -> int:
        return min(self.picture_lookahead if segment.bidirectional else self.lookahead, UNLIMITED)

    def _addresses(self, segment: Segment, seen: range, pages_before: int) -> Sequence[int]:
        if isinstance(self.pages, range):
            return self.pages[pages_before : pages_before + len(seen)]
        arena = cast(SlabArena, segment.cache.tables[self.pages].store)
        return arena.addresses(segment.cache.page_ids(self.pages, seen.start, seen.stop))


def padded(array: NDArray[Any], length: int) -> NDArray[Any]:
    result = np.zeros((length, *array.shape[1:]), array.dtype)
    result[: len(array)] = array
    return result
