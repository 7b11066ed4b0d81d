"""RoPE for all the rows of a pass at once. Each row is a batch of its own, with its own offset."""

from collections.abc import Sequence

import mlx.core as mx
import numpy as np

from backends.ops.protocol import Segment
from backends.ops.rope import Rope

# For a pair that does not turn. MLX takes periods, and Metal's fast math need not handle infinity.
LOWEST_FREQUENCY = 1e-30


class Rotation:
    def __init__(self, rope: Rope, segments: Sequence[Segment], *, invariant: bool) -> None:
        positions = [at for segment in segments for at in range(segment.position, segment.end)]
        if len(positions) == 1 and invariant:
            positions *= 2  # for a lone row MLX has another kernel, which may round differently
        self._rope = rope
        self._width = 2 * len(rope.frequencies)
        self._positions = mx.array(np.array(positions, np.int32))

        is_long = [segment.cache.long_rope for segment in segments]
        self._periods = [_periods(rope, long=long) for long in sorted(set(is_long))]
        counts = [segment.count for segment in segments]
        self._is_long = mx.array(np.repeat(is_long, counts).reshape(-1, 1, 1))
        self._scales: dict[int, mx.array] = {}  # by the width of a head

    def apply(self, heads: mx.array) -> mx.array:
        """[rows, heads, dim]"""
        if self._rope.scale != 1:
            heads = heads * self._scales_for(heads)
        if len(self._periods) == 1:
            return self._rotated(heads, self._periods[0])
        short, long = (self._rotated(heads, periods) for periods in self._periods)
        return mx.where(self._is_long, long, short)

    def _scales_for(self, heads: mx.array) -> mx.array:
        dim = heads.shape[-1]
        if dim not in self._scales:
            scales = np.where(np.arange(dim) < self._width, self._rope.scale, 1)
            self._scales[dim] = mx.array(scales.astype(np.float32), heads.dtype)
        return self._scales[dim]

    def _rotated(self, heads: mx.array, periods: mx.array) -> mx.array:
        rows, count, dim = heads.shape
        batches = mx.broadcast_to(heads[:, :, None], (len(self._positions), count, 1, dim))
        rotated = mx.fast.rope(
            batches,
            self._width,
            traditional=False,
            base=None,
            scale=1.0,
            offset=self._positions,
            freqs=periods,
        )
        return rotated[:rows].squeeze(2)


def _periods(rope: Rope, *, long: bool) -> mx.array:
    return mx.array(1 / np.maximum(rope.table(long=long), np.float32(LOWEST_FREQUENCY)))
