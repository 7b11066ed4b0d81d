"""The gated delta rule for the segments of a pass.

Each form is prepared once for all the layers. It takes the rows, the states and the journals, and
returns the results, and the states and the journals after the pass.
"""

from collections.abc import Sequence
from itertools import groupby

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

from backends.cache.kinds import MAX_TENTATIVE
from backends.mlx.delta_math import DeltaInputs, head_axes, read_out, take_in_many, take_in_one
from backends.mlx.kernels.launch import DeltaTables, Kernels, int_table
from backends.mlx.matrix import upload
from backends.mlx.rings import Indices, Rings, all_inputs
from backends.ops.protocol import DeltaRule, Segment


class KernelDeltaRule:
    """One launch, in which each segment goes position by position."""

    def __init__(self, segments: Sequence[Segment], kernels: Kernels) -> None:
        rings = Rings(segments, MAX_TENTATIVE)
        sources = [rings.sources(index, _positions(each)) for index, each in enumerate(segments)]
        extents = []
        first = 0
        for segment, own in zip(segments, sources, strict=True):
            settled = segment.state_end - segment.state_start
            extents.append((first, first + settled, first + len(own)))
            first += len(own)
        self._tables = DeltaTables(
            int_table(extents), int_table(np.concatenate(sources)), int_table(rings.next_sources)
        )
        self._kernels = kernels

    def __call__(
        self,
        qkv: mx.array,
        ba: mx.array,
        states: mx.array,
        journals: mx.array,
        rule: DeltaRule[mx.array],
    ) -> Sequence[mx.array]:
        return self._kernels.delta_rule(qkv, ba, states, journals, self._tables, rule)


class StockDeltaRule:
    """Neighbours that decode share their launches. A longer segment has its own."""

    def __init__(self, segments: Sequence[Segment]) -> None:
        self._rings = Rings(segments, MAX_TENTATIVE)
        # Then all inputs are in the journals once they are written, which saves two copies.
        self._rings_suffice = all(s.end - s.state_start <= MAX_TENTATIVE for s in segments)
        locate = self._rings.rows if self._rings_suffice else self._rings.sources
        self._calls: list[_Decode | _Chunks] = []
        for decodes, run in groupby(enumerate(segments), lambda pair: pair[1].count == 1):
            located = [(segment, locate(index, _positions(segment))) for index, segment in run]
            if decodes:
                self._calls.append(_Decode(located))
            else:
                self._calls += [_Chunks(segment, rows) for segment, rows in located]

    def __call__(
        self,
        qkv: mx.array,
        ba: mx.array,
        states: mx.array,
        journals: mx.array,
        rule: DeltaRule[mx.array],
    ) -> Sequence[mx.array]:
        x = mx.concatenate([qkv, ba], 1)
        written = self._rings.written(journals, x)
        inputs = written.flatten(0, 1) if self._rings_suffice else all_inputs(journals, x)
        by_head = states.reshape(-1, *head_axes(rule), rule.value_dim, rule.key_dim)
        results = []
        settled = []
        first = 0
        for call in self._calls:
            result, state = call(inputs, by_head[first : first + call.segments], rule, x)
            results.append(result)
            settled.append(state)
            first += call.segments
        return mx.concatenate(results), mx.concatenate(settled).reshape(states.shape), written


class _Decode:
    """Segments of one row, which all take their own row in last.

    A replayed row takes the very launches that it took when it was new. So a lone stream's bits do
    not depend on which of its passes were overlapped.
    """

    def __init__(self, located: Sequence[tuple[Segment, Indices]]) -> None:
        self.segments = len(located)
        steps = max(len(rows) for _, rows in located)
        padded = [np.pad(rows, (steps - len(rows), 0), "edge") for _, rows in located]
        self._rows = list(map(_row_index, np.stack(padded, 1)))
        later_steps = np.arange(steps)[::-1, None]
        takes_part = later_steps <= [segment.replayed for segment, _ in located]
        settles = later_steps >= [segment.tentative for segment, _ in located]
        self._takes_part = list(map(_Choice, takes_part))
        self._settles = list(map(_Choice, settles))

    def __call__(
        self, inputs: mx.array, states: mx.array, rule: DeltaRule[mx.array], like: mx.array
    ) -> tuple[mx.array, mx.array]:
        settled = states
        for step, rows in enumerate(self._rows):
            own = DeltaInputs.of(inputs[rows], rule)
            states = self._takes_part[step].between(take_in_one(states, own), states)
            settled = self._settles[step].between(states, settled)
        return read_out(states, own, like), settled


class _Choice:
    """Between two states, for each segment. It takes no launch if they all agree."""

    def __init__(self, takes_first: NDArray[np.bool_]) -> None:
        self._all = takes_first.all()
        self._any = takes_first.any()
        self._mask = upload(takes_first.reshape(-1, 1, 1, 1, 1))

    def between(self, first: mx.array, second: mx.array) -> mx.array:
        if self._all:
            return first
        return mx.where(self._mask, first, second) if self._any else second


class _Chunks:
    """One segment, whose settled rows and tentative rows are taken in apart."""

    segments = 1

    def __init__(self, segment: Segment, rows: Indices) -> None:
        settled = segment.state_end - segment.state_start
        self._settled = mx.array(rows[:settled])
        self._tentative = mx.array(rows[settled:])
        self._replayed = segment.replayed

    def __call__(
        self, inputs: mx.array, states: mx.array, rule: DeltaRule[mx.array], like: mx.array
    ) -> tuple[mx.array, mx.array]:
        state = states.squeeze(0)
        results = []
        if self._settled.size:
            result, state = take_in_many(state, DeltaInputs.of(inputs[self._settled], rule))
            results.append(result)
        if self._tentative.size:
            result, _ = take_in_many(state, DeltaInputs.of(inputs[self._tentative], rule))
            results.append(result)
        return mx.concatenate(results)[self._replayed :].astype(like.dtype), state[None]


def _row_index(rows: Indices) -> slice | mx.array:
    """A lone row is a view, which takes no launch."""
    first = int(rows[0])
    return slice(first, first + 1) if len(rows) == 1 else mx.array(rows)


def _positions(segment: Segment) -> Indices:
    """Those that the state has yet to take in."""
    return np.arange(segment.state_start, segment.end, dtype=np.int32)
