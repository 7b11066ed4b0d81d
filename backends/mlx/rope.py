"""RoPE for all the rows of a pass at once. Each row is a batch of its own, with its own offset."""

from collections.abc import Sequence

import mlx.core as mx
import numpy as np

from backends.ops.protocol import Segment
from backends.ops.rope import Rope


class Rotation:
    def __init__(self, rope: Rope, segments: Sequence[Segment], *, invariant: bool) -> None:
        positions = [at for segment in segments for at in range(segment.position, segment.end)]
        if len(positions) == 1 and invariant:
            positions *= 2  # for a lone row MLX has another kernel, which may round differently
        self._rope = rope
        self._width = 2 * len(rope.frequencies)
        self._positions = mx.array(np.array(positions, np.int32))

        is_long = [segment.cache.long_rope for segment in segments]
        self._periods = [mx.array(1 / rope.table(long=long)) for long in sorted(set(is_long))]
        counts = [segment.count for segment in segments]
        self._is_long = mx.array(np.repeat(is_long, counts).reshape(-1, 1, 1))

    def apply(self, heads: mx.array) -> mx.array:
        """[rows, heads, dim]"""
        if self._rope.scale != 1:
            scales = np.where(np.arange(heads.shape[-1]) < self._width, self._rope.scale, 1)
            heads = heads * mx.array(scales.astype(np.float32)).astype(heads.dtype)
        if len(self._periods) == 1:
            return self._rotated(heads, self._periods[0])
        short, long = (self._rotated(heads, periods) for periods in self._periods)
        return mx.where(self._is_long, long, short)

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
