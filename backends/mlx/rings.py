"""The rings of a pass's segments: [segments, length, width], with position p in row p % length.

A pass stores all of its inputs that fit, which covers those that the protocol asks for. A *source*
says where an input is, as a row of all the rings followed by the rows of the pass.
"""

from collections.abc import Sequence
from functools import cached_property, partial
from itertools import accumulate

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

from backends.mlx.matrix import upload
from backends.ops.protocol import Segment

Indices = NDArray[np.int32]


class Rings:
    """What the layers whose rings have one length share in a pass."""

    def __init__(self, segments: Sequence[Segment], length: int) -> None:
        self._segments = segments
        self._length = length
        self._held_rows = len(segments) * length
        self._first_rows = [0, *accumulate(segment.count for segment in segments)]

    def rows(self, index: int, positions: Indices) -> Indices:
        """Where some positions of one segment are, among the rows of all the rings."""
        return np.asarray(index * self._length + positions % self._length, np.int32)

    def sources(self, index: int, positions: Indices) -> Indices:
        offsets = positions - self._segments[index].position
        in_pass = self._held_rows + self._first_rows[index] + offsets
        return np.where(offsets < 0, self.rows(index, positions), in_pass).astype(np.int32)

    @cached_property
    def next_sources(self) -> Indices:
        """For each row of the rings after the pass."""
        rows = np.arange(self._length, dtype=np.int32)
        sources = []
        for index, segment in enumerate(self._segments):
            last = segment.end - 1
            sources.append(self.sources(index, last - (last - rows) % self._length))
        return np.concatenate(sources)

    def written(self, rings: mx.array, x: mx.array) -> mx.array:
        """The rings after the pass."""
        is_new, rows = self._new_rows
        inputs = x[:, None] if len(x) == len(self._segments) else mx.take(x, rows, 0)
        return _merged(is_new, inputs, rings)

    @cached_property
    def _new_rows(self) -> tuple[mx.array, mx.array]:
        rows = self.next_sources.reshape(-1, self._length) - self._held_rows
        return upload(rows[..., None] >= 0), mx.array(rows.clip(min=0))


def all_inputs(rings: mx.array, x: mx.array) -> mx.array:
    """The rows that sources count."""
    return mx.concatenate([rings.flatten(0, 1), x])


@partial(mx.compile, shapeless=True)
def _merged(is_new: mx.array, inputs: mx.array, rings: mx.array) -> mx.array:
    return mx.where(is_new, inputs.astype(mx.float32), rings)
