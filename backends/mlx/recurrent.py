"""The recurrent ops of one pass: it lends each layer its states, and keeps those that come back.

Our kernels serve every pass if there are any, since they also take the fewest launches.
"""

from collections.abc import Sequence
from functools import cached_property

import mlx.core as mx

from backends.mlx.convolution import KernelConvolution, StockConvolution
from backends.mlx.delta_rule import KernelDeltaRule, StockDeltaRule
from backends.mlx.kernels.launch import Kernels
from backends.mlx.states import StateStore
from backends.ops.protocol import Convolution, DeltaRule, Segment


class BatchRecurrence:
    def __init__(
        self, segments: Sequence[Segment], arrays: list[mx.array], kernels: Kernels | None
    ) -> None:
        """It replaces the entries of `arrays`, which are those of a StateBatch."""
        self._segments = segments
        self._arrays = arrays
        self._kernels = kernels
        self._convolutions: dict[int, KernelConvolution | StockConvolution] = {}  # by their taps

    def convolve(self, x: mx.array, convolution: Convolution[mx.array]) -> mx.array:
        history = convolution.history.index
        call = self._convolution(convolution)
        out, self._arrays[history] = call(x, self._arrays[history], convolution)
        return out

    def delta_rule(self, qkv: mx.array, ba: mx.array, rule: DeltaRule[mx.array]) -> mx.array:
        state = rule.state.index
        journal = rule.journal.index
        out, self._arrays[state], self._arrays[journal] = self._delta_rule(
            qkv, ba, self._arrays[state], self._arrays[journal], rule
        )
        return out

    def _convolution(
        self, convolution: Convolution[mx.array]
    ) -> KernelConvolution | StockConvolution:
        taps = convolution.taps
        if taps not in self._convolutions:
            if self._kernels:
                call = KernelConvolution(self._segments, convolution, self._kernels)
                self._convolutions[taps] = call
            else:
                self._convolutions[taps] = StockConvolution(self._segments, convolution)
        return self._convolutions[taps]

    @cached_property
    def _delta_rule(self) -> KernelDeltaRule | StockDeltaRule:
        if self._kernels:
            return KernelDeltaRule(self._segments, self._kernels)
        return StockDeltaRule(self._segments)


def state_arrays(segments: Sequence[Segment]) -> list[mx.array]:
    """The arrays of the segments' batch of states. A model has one group of those at most."""
    for group, table in enumerate(segments[0].cache.tables):
        if isinstance(table.store, StateStore):
            pages = [segment.cache.page_ids(group, 0, 1)[0] for segment in segments]
            return table.store.batch(pages).arrays
    return []
