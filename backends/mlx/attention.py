"""Attention for the segments of a pass, in as few calls as suits them.

A prompt's chunk has a call of its own. Neighbours that decode share one: our kernel if there is
one, or else MLX's attention on padded keys.
"""

from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby

import mlx.core as mx

from backends.mlx.attention_calls import (
    PaddedAttention,
    PagedAttention,
    SegmentKeys,
    SingleAttention,
)
from backends.mlx.kernels.launch import Kernels
from backends.mlx.paged_kv import PagedKv
from backends.ops.masks import AttentionMask
from backends.ops.protocol import Attention, Segment

MAX_KERNEL_ROWS = 16  # of a segment; the kernel reads the keys again for each
# Padding is copied and read like any key, so past these sizes another call is cheaper.
FREE_PADDING = 4096  # keys, on top of as many as the segments have
MAX_PADDED_KEYS = 32768

_Call = SingleAttention | PaddedAttention | PagedAttention


class BatchAttention:
    """What the layers of one kind share in a pass. All heads are [rows, heads, dim]."""

    def __init__(
        self,
        segments: Sequence[Segment],
        attention: Attention[mx.array],
        kernels: Kernels | None,
        *,
        cross: bool,
        invariant: bool,
    ) -> None:
        masks = [AttentionMask.of(segment, attention, cross=cross) for segment in segments]
        self._paged = None
        self._calls: list[_Call] = []
        if attention.cache:
            self._paged = PagedKv(attention.cache.group, segments, masks)
            keys = list(map(SegmentKeys, masks, self._paged.locations))
            if kernels and invariant:
                self._calls.append(PagedAttention(keys, kernels))
            elif kernels:
                self._calls += _calls_with_kernel(keys, attention, kernels)
            else:
                self._calls += _stock_calls(keys, attention)
        else:
            ends = accumulate(segment.count for segment in segments)
            for mask, end in zip(masks, ends, strict=True):
                self._calls.append(
                    SingleAttention(mask, attention, slice(end - len(mask.keys), end))
                )
        self._cuts = list(accumulate(call.rows for call in self._calls[:-1]))
        self._uncached: Sequence[mx.array] = ()

    def write(self, keys: mx.array, values: mx.array, attention: Attention[mx.array]) -> None:
        if self._paged and attention.cache:
            self._paged.write(attention.cache.index, keys, values)
        else:
            self._uncached = [rows.transpose(1, 0, 2)[None] for rows in (keys, values)]

    def attend(self, queries: mx.array, attention: Attention[mx.array]) -> mx.array:
        """Returns [rows, heads * dim]."""
        kv = self._uncached
        if self._paged and attention.cache:
            kv = self._paged.arena.layers[attention.cache.index]
        if not self._cuts:
            return self._calls[0](queries, kv, attention).flatten(1)
        shares = zip(self._calls, mx.split(queries, self._cuts), strict=True)
        return mx.concatenate([call(own, kv, attention) for call, own in shares]).flatten(1)


def _calls_with_kernel(
    segments: Sequence[SegmentKeys], attention: Attention[mx.array], kernels: Kernels
) -> Iterator[_Call]:
    for is_short, run in groupby(segments, lambda s: len(s.mask.queries) <= MAX_KERNEL_ROWS):
        neighbours = list(run)
        # A lone segment may be a fixed chunk, whose bits must not depend on where its pages lie.
        if is_short and len(neighbours) > 1:
            yield PagedAttention(neighbours, kernels)
        else:
            yield from (SingleAttention.paged(segment, attention) for segment in neighbours)


def _stock_calls(
    segments: Sequence[SegmentKeys], attention: Attention[mx.array]
) -> Iterator[_Call]:
    runs = [[segments[0]]]
    for segment in segments[1:]:
        if _is_worth_padding([*runs[-1], segment]):
            runs[-1].append(segment)
        else:
            runs.append([segment])
    for run in runs:
        if len(run) == 1:
            yield SingleAttention.paged(run[0], attention)
        else:
            yield PaddedAttention(run, attention)


def _is_worth_padding(segments: Sequence[SegmentKeys]) -> bool:
    if any(len(segment.mask.queries) > 1 for segment in segments):
        return False
    lengths = [len(segment.mask.keys) for segment in segments]
    padded = max(lengths) * len(lengths)
    return padded <= min(2 * sum(lengths) + FREE_PADDING, MAX_PADDED_KEYS)
