"""The keys and values of a pass's segments, in one group's arena."""

from collections.abc import Sequence
from functools import cached_property
from typing import cast

import mlx.core as mx
import numpy as np

from backends.mlx.arena import MlxArena
from backends.ops.masks import AttentionMask
from backends.ops.placement import locate_keys
from backends.ops.protocol import Segment


class PagedKv:
    def __init__(
        self, group: int, segments: Sequence[Segment], masks: Sequence[AttentionMask]
    ) -> None:
        self.arena = cast(MlxArena, segments[0].cache.tables[group].store)
        self.locations = locate_keys(self.arena, group, segments, masks)
        self._masks = masks

    def write(self, layer: int, keys: mx.array, values: mx.array) -> None:
        """Each is [rows, heads, dim], and takes one launch for all the segments."""
        pair = self.arena.layers[layer]
        offsets = self._written_offsets
        for index, rows in enumerate((keys, values)):
            new = rows.transpose(1, 0, 2)[None]
            if isinstance(offsets, slice):
                pair[index][:, :, offsets] = new
            else:
                pair[index] = mx.put_along_axis(pair[index], offsets, new, 2)

    @cached_property
    def _written_offsets(self) -> slice | mx.array:
        runs: list[range] = []
        for location, mask in zip(self.locations, self._masks, strict=True):
            runs += location.runs(mask.queries)
        if len(runs) == 1:
            return slice(runs[0].start, runs[0].stop)
        offsets = np.concatenate([np.arange(run.start, run.stop, dtype=np.int32) for run in runs])
        return mx.array(offsets.reshape(1, 1, -1, 1))
