"""RoPE for all the rows of a pass at once. Each row is a batch of its own, with its own offset.

Rows on a grid are turned once for each axis, and each pair keeps the result of its own axis. So
the same kernel turns a row of text, whether or not there is a picture in its pass.
"""

from collections.abc import Sequence

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

from backends.ops.protocol import Segment
from backends.ops.rope import Rope

# For a pair that does not turn. MLX takes periods, and Metal's fast math need not handle infinity.
LOWEST_FREQUENCY = 1e-30


class Rotation:
    def __init__(self, rope: Rope, segments: Sequence[Segment], *, invariant: bool) -> None:
        axes = 1 if rope.axes is None else int(rope.axes.max()) + 1
        coordinates = np.concatenate([_coordinates(segment, axes) for segment in segments])
        if (coordinates == coordinates[:, :1]).all():
            coordinates = coordinates[:, :1]
        if len(coordinates) == 1 and invariant:
            # For a lone row MLX has another kernel, which may round differently.
            coordinates = coordinates.repeat(2, 0)
        self._rope = rope
        self._width = 2 * len(rope.frequencies)
        self._offsets = [mx.array(np.ascontiguousarray(axis)) for axis in coordinates.T]

        is_long = [segment.cache.long_rope and segment.coordinates is None for segment in segments]
        self._periods = [_periods(rope, long=long) for long in sorted(set(is_long))]
        counts = [segment.count for segment in segments]
        self._is_long = mx.array(np.repeat(is_long, counts).reshape(-1, 1, 1))
        self._scales: dict[int, mx.array] = {}  # by the width of a head
        self._on_axis: dict[tuple[int, int], mx.array] = {}  # by that, and the axis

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

    def _columns_on(self, axis: int, dim: int) -> mx.array:
        assert self._rope.axes is not None
        if (dim, axis) not in self._on_axis:
            turned = np.tile(self._rope.axes == axis, 2)
            self._on_axis[dim, axis] = mx.array(np.pad(turned, (0, dim - self._width)))
        return self._on_axis[dim, axis]

    def _rotated(self, heads: mx.array, periods: mx.array) -> mx.array:
        rotated = self._rotated_by(heads, periods, self._offsets[0])
        for axis, offsets in enumerate(self._offsets[1:], 1):
            columns = self._columns_on(axis, heads.shape[-1])
            rotated = mx.where(columns, self._rotated_by(heads, periods, offsets), rotated)
        return rotated

    def _rotated_by(self, heads: mx.array, periods: mx.array, offsets: mx.array) -> mx.array:
        rows, count, dim = heads.shape
        batches = mx.broadcast_to(heads[:, :, None], (len(offsets), count, 1, dim))
        rotated = mx.fast.rope(
            batches,
            self._width,
            traditional=False,
            base=None,
            scale=1.0,
            offset=offsets,
            freqs=periods,
        )
        return rotated[:rows].squeeze(2)


def _coordinates(segment: Segment, axes: int) -> NDArray[np.int32]:
    if segment.coordinates is not None:
        return segment.coordinates[:, :axes].astype(np.int32)
    return np.arange(segment.position, segment.end, dtype=np.int32)[:, None].repeat(axes, 1)


def _periods(rope: Rope, *, long: bool) -> mx.array:
    return mx.array(1 / np.maximum(rope.table(long=long), np.float32(LOWEST_FREQUENCY)))
