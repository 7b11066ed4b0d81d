"""Attention in MLX, segment by segment. Each segment's heads are [1, heads, rows, dim]."""

from collections.abc import Sequence
from typing import cast

import mlx.core as mx
import numpy as np

from backends.mlx.arena import MlxArena, gather
from backends.mlx.matrix import upload
from backends.ops.masks import AttentionMask
from backends.ops.placement import locate_keys
from backends.ops.protocol import Attention, Segment
from backends.ops.rope import Rope


class Rotation:
    """One RoPE at the positions of a pass."""

    def __init__(self, rope: Rope, segments: Sequence[Segment]) -> None:
        self._rope = rope
        self._segments = segments
        tables = {segment.cache.long_rope for segment in segments}
        self._periods = {long: mx.array(1 / rope.table(long=long)) for long in tables}

    def apply(self, heads: Sequence[mx.array]) -> list[mx.array]:
        return list(map(self._rotated, heads, self._segments))

    def _rotated(self, heads: mx.array, segment: Segment) -> mx.array:
        width = 2 * len(self._rope.frequencies)
        if self._rope.scale != 1:
            scales = np.where(np.arange(heads.shape[-1]) < width, self._rope.scale, 1)
            heads = heads * mx.array(scales.astype(np.float32)).astype(heads.dtype)
        return mx.fast.rope(
            heads,
            width,
            traditional=False,
            base=None,
            scale=1.0,
            offset=segment.position,
            freqs=self._periods[segment.cache.long_rope],
        )


class PagedKv:
    """The keys and values of a pass's segments, in one group's arena."""

    def __init__(
        self, group: int, segments: Sequence[Segment], attention_masks: Sequence[AttentionMask]
    ) -> None:
        self._arena = cast(MlxArena, segments[0].cache.tables[group].store)
        self._attention_masks = attention_masks
        self._locations = locate_keys(self._arena, group, segments, attention_masks)
        self._reads: list[tuple[mx.array | None, slice]] = []
        for location in self._locations:
            if in_place := location.in_place:
                self._reads.append((None, in_place))
            else:
                self._reads.append((mx.array(list(location.slots)), location.in_gathered))

    def write(self, layer: int, segment: int, kv: Sequence[mx.array]) -> None:
        runs = self._locations[segment].runs(self._attention_masks[segment].queries)
        for held, new in zip(self._arena.layers[layer], kv, strict=True):
            done = 0
            for run in runs:
                held[:, :, run.start : run.stop] = new[:, :, done : done + len(run)]
                done += len(run)

    def read(self, layer: int, segment: int) -> list[mx.array]:
        slots, offsets = self._reads[segment]
        pair = self._arena.layers[layer]
        if slots is not None:
            pair = [gather(held, slots) for held in pair]
        return [held[:, :, offsets] for held in pair]


class BatchAttention:
    """What the layers of one kind share in a pass."""

    def __init__(
        self, segments: Sequence[Segment], attention: Attention[mx.array], *, cross: bool
    ) -> None:
        attention_masks = [
            AttentionMask.of(segment, attention, cross=cross) for segment in segments
        ]
        self._masks = [_mask(attention_mask, attention) for attention_mask in attention_masks]
        self._paged = None
        if attention.cache:
            self._paged = PagedKv(attention.cache.group, segments, attention_masks)
        self._uncached: list[Sequence[mx.array]] = []

    def write(
        self, keys: Sequence[mx.array], values: Sequence[mx.array], attention: Attention[mx.array]
    ) -> None:
        pairs: list[Sequence[mx.array]] = list(zip(keys, values, strict=True))
        if self._paged and attention.cache:
            for segment, kv in enumerate(pairs):
                self._paged.write(attention.cache.index, segment, kv)
        else:
            self._uncached = pairs

    def attend(self, queries: Sequence[mx.array], attention: Attention[mx.array]) -> mx.array:
        results = []
        for segment, own in enumerate(queries):
            keys, values = self._read(segment, attention)
            mixed = mx.fast.scaled_dot_product_attention(
                own, keys, values, scale=attention.scale, mask=self._masks[segment]
            )
            results.append(mixed)
        joined = mx.concatenate(results, 2) if len(results) > 1 else results[0]
        return joined.transpose(0, 2, 1, 3).reshape(joined.shape[2], -1)

    def _read(self, segment: int, attention: Attention[mx.array]) -> Sequence[mx.array]:
        if self._paged and attention.cache:
            return self._paged.read(attention.cache.index, segment)
        return self._uncached[segment]


def _mask(attention_mask: AttentionMask, attention: Attention[mx.array]) -> mx.array | str | None:
    table = attention.position_bias
    if table is not None:
        bias = table[:, mx.array(attention_mask.bias_columns(table.shape[1] // 2))][None]
        if attention_mask.hides_keys:
            return mx.where(upload(attention_mask.visible()), bias, -mx.inf)
        return bias
    if not attention_mask.hides_keys:
        return None
    return upload(attention_mask.visible()) if attention.window else "causal"
