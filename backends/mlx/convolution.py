"""The short convolution for all the segments of a pass, in launches that do not depend on them.

Each form is prepared once for the layers with as many taps. It takes the rows and the rings of
earlier inputs, and returns the results and the rings after the pass.
"""

from collections.abc import Callable, Sequence
from functools import partial

import mlx.core as mx
import numpy as np

from backends.cache.kinds import MAX_TENTATIVE
from backends.mlx.activations import ACTIVATIONS
from backends.mlx.kernels.launch import Kernels, int_table
from backends.mlx.rings import Indices, Rings, all_inputs
from backends.ops.protocol import Activation, Convolution, Segment


class StockConvolution:
    def __init__(self, segments: Sequence[Segment], convolution: Convolution[mx.array]) -> None:
        self._rings = Rings(segments, convolution.history.shape[0])
        # Then all inputs are in the rings once they are written, which saves two copies.
        self._rings_suffice = all(segment.count <= MAX_TENTATIVE for segment in segments)
        locate = self._rings.rows if self._rings_suffice else self._rings.sources
        self._windows = mx.array(_windows(segments, convolution.taps, locate).T.flatten())

    def __call__(
        self, x: mx.array, history: mx.array, convolution: Convolution[mx.array]
    ) -> tuple[mx.array, mx.array]:
        written = self._rings.written(history, x)
        inputs = written.flatten(0, 1) if self._rings_suffice else all_inputs(history, x)
        windows = list(mx.split(mx.take(inputs, self._windows, 0), convolution.taps))
        weights = list(mx.split(convolution.weight, convolution.taps))
        return _convolved(windows, weights, convolution.bias, convolution.activation, x), written


class KernelConvolution:
    def __init__(
        self, segments: Sequence[Segment], convolution: Convolution[mx.array], kernels: Kernels
    ) -> None:
        rings = Rings(segments, convolution.history.shape[0])
        self._windows = int_table(_windows(segments, convolution.taps, rings.sources))
        self._next_sources = int_table(rings.next_sources)
        self._kernels = kernels

    def __call__(
        self, x: mx.array, history: mx.array, convolution: Convolution[mx.array]
    ) -> tuple[mx.array, mx.array]:
        out, written = self._kernels.convolve(
            x, history, self._windows, self._next_sources, convolution
        )
        if convolution.activation != "silu":  # the only one that the kernel has
            out = ACTIVATIONS[convolution.activation](out)
        return out, written


def _windows(
    segments: Sequence[Segment], taps: int, locate: Callable[[int, Indices], Indices]
) -> Indices:
    """[rows, taps]. A position before 0 falls on a row of the ring that still holds zeros."""
    offsets = np.arange(1 - taps, 1, dtype=np.int32)
    windows = []
    for index, segment in enumerate(segments):
        positions = np.arange(segment.position, segment.end, dtype=np.int32)
        windows.append(locate(index, positions[:, None] + offsets))
    return np.concatenate(windows)


@partial(mx.compile, shapeless=True)
def _convolved(
    windows: Sequence[mx.array],
    weights: Sequence[mx.array],
    bias: mx.array | None,
    activation: Activation,
    like: mx.array,
) -> mx.array:
    total = windows[0] * weights[0]
    for inputs, weight in zip(windows[1:], weights[1:], strict=True):
        total = total + inputs * weight
    if bias is not None:
        total = total + bias
    return ACTIVATIONS[activation](total).astype(like.dtype)
