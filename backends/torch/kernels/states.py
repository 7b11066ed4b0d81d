"""Recurrent states as kernels meet them: by their addresses, in a table of the pass's segments."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np
import triton
import triton.language as tl

from backends.ops.protocol import Segment
from backends.torch.kernels.tables import Arrays, PassShape, padded
from backends.torch.recurrent import StateStore


class StateTile(NamedTuple):
    """A segment, or some of its rows."""

    address: int  # of the state; 0 for a graph's spare rows, which have none
    row_zero: int  # where the segment's position 0 would be among the rows
    position: int
    end: int
    state_start: int = 0
    state_end: int = 0
    first_position: int = 0  # of the tile


STATE_FIELDS = tl.constexpr(len(StateTile._fields))


@dataclass(frozen=True)
class StateTiles:
    group: int
    tile_rows: int | None = None  # None for whole segments

    def build(self, segments: Sequence[Segment], shape: PassShape) -> Arrays:
        wholes = []
        row = 0
        for segment in segments:
            bounds = (segment.position, segment.end, segment.state_start, segment.state_end)
            wholes.append(StateTile(self._address(segment), row - segment.position, *bounds))
            row += segment.count
        wholes.append(StateTile(0, row, 0, shape.rows - row))

        size = self.tile_rows or shape.rows
        tiles = [
            whole._replace(first_position=first)
            for whole in wholes
            for first in range(whole.position, whole.end, size)
        ]
        ragged_ends = min(shape.segments + 1, shape.rows)
        max_tiles = (shape.rows + ragged_ends * (size - 1)) // size
        return (padded(np.array(tiles, np.int64), max_tiles),)

    def _address(self, segment: Segment) -> int:
        store = cast(StateStore, segment.cache.tables[self.group].store)
        (page,) = segment.cache.page_ids(self.group, 0, 1)
        return store.states[page].data_ptr()


@triton.jit
def load_tile(tiles: tl.tensor) -> tl.tuple:
    """This program's `StateTile`, with a pointer for the address and 32 bits for a position."""
    fields = tiles + tl.program_id(0) * STATE_FIELDS
    return (
        tl.multiple_of(tl.load(fields).to(tl.pointer_type(tl.float32)), 16),
        tl.load(fields + 1),
        tl.load(fields + 2).to(tl.int32),
        tl.load(fields + 3).to(tl.int32),
        tl.load(fields + 4).to(tl.int32),
        tl.load(fields + 5).to(tl.int32),
        tl.load(fields + 6).to(tl.int32),
    )


@triton.jit
def has_state(tiles: tl.tensor) -> tl.tensor:
    return tl.load(tiles + tl.program_id(0) * STATE_FIELDS) != 0
