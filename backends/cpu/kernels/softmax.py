"""The softmax, and the merging of its parts.

A partial result is what attention gives over some of the positions: the top score, the total of
the weights, and after LANES floats the weighted sum of the values. The weights are relative to
that top score.
"""

import math

from backends.cpu.kernels.memory import floats, inline
from backends.cpu.kernels.vectors import (
    exp,
    load,
    mask_lanes,
    maximum,
    reduce_max,
    reduce_sum,
    splat,
    store,
)
from backends.cpu.target import LANES

TOP = 0
TOTAL = 1


@inline
def softmax(
    scores: int, start: int, end: int, first: int, last: int, sink: float
) -> tuple[float, float]:
    """Turns scores into unnormalised weights, zero outside [first, last).

    Returns the top score, and the sum of the weights with the sink's in it.
    """
    if first <= start and end <= last and end % LANES == 0:
        return _softmax(scores, start, end, first, last, sink, False)  # type: ignore[no-any-return]
    return _softmax(scores, start, end, first, last, sink, True)  # type: ignore[no-any-return]


@inline
def _softmax(
    scores: int, start: int, end: int, first: int, last: int, sink: float, masked: bool
) -> tuple[float, float]:
    """With `masked` as a constant, most positions of a long context are spared the masks."""
    tops = splat(sink)
    for i in range(start, end, LANES):
        seen = load(scores, i)
        if masked:
            seen = mask_lanes(seen, first - i, last - i, -math.inf)
        tops = maximum(tops, seen)
    top = reduce_max(tops)
    sums = splat(0)
    for i in range(start, end, LANES):
        weights = exp(load(scores, i) - splat(top))
        if masked:
            weights = mask_lanes(weights, first - i, last - i, 0)
        store(scores, i, weights)
        sums = sums + weights
    return top, reduce_sum(sums) + reduce_max(exp(splat(sink) - splat(top)))


@inline
def merge_partial(merged: int, partial: int, dim: int, is_first: bool) -> None:
    if is_first:
        for i in range(0, LANES + dim, LANES):
            store(merged, i, load(partial, i))
        return
    merged_top = splat(floats(merged)[TOP])
    partial_top = splat(floats(partial)[TOP])
    top = maximum(merged_top, partial_top)
    merged_factor = exp(merged_top - top)
    partial_factor = exp(partial_top - top)
    for i in range(0, LANES + dim, LANES):  # the total with the sums
        store(merged, i, load(merged, i) * merged_factor + load(partial, i) * partial_factor)
    floats(merged)[TOP] = reduce_max(top)


@inline
def write_result(merged: int, dim: int, out: int) -> None:
    total = floats(merged)[TOTAL]
    for i in range(dim):
        floats(out)[i] = floats(merged)[LANES + i] / total
