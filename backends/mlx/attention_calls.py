"""Three ways to attend, each one call for some neighbouring rows of a pass.

Each is prepared once, for all the layers of a kind. It takes queries as [rows, heads, dim], and a
layer's keys and values as [1, heads, positions, dim], and returns [rows, heads, dim].
"""

from collections.abc import Sequence
from dataclasses import dataclass

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

from backends.cache.kinds import PAGE
from backends.mlx.arena import gather
from backends.mlx.kernels.launch import Kernels, PageTables
from backends.mlx.matrix import upload
from backends.ops.masks import AttentionMask
from backends.ops.placement import KeyLocation
from backends.ops.protocol import Attention


@dataclass(frozen=True)
class SegmentKeys:
    """What one segment's queries see, and where that lies."""

    mask: AttentionMask
    location: KeyLocation


class SingleAttention:
    """One segment, by MLX's own attention. It reads `offsets`, after gathering any `slots`."""

    def __init__(
        self,
        mask: AttentionMask,
        attention: Attention[mx.array],
        offsets: slice,
        slots: Sequence[int] = (),
    ) -> None:
        self.rows = len(mask.queries)
        self._mask = _mask(mask, attention)
        self._offsets = offsets
        self._slots = mx.array(list(slots)) if slots else None

    @classmethod
    def paged(cls, segment: SegmentKeys, attention: Attention[mx.array]) -> "SingleAttention":
        location = segment.location
        if in_place := location.in_place:
            return cls(segment.mask, attention, in_place)
        return cls(segment.mask, attention, location.in_gathered, location.slots)

    def __call__(
        self, queries: mx.array, kv: Sequence[mx.array], attention: Attention[mx.array]
    ) -> mx.array:
        if self._slots is not None:
            kv = [gather(held, self._slots) for held in kv]
        keys, values = (held[:, :, self._offsets] for held in kv)
        mixed = mx.fast.scaled_dot_product_attention(
            queries.transpose(1, 0, 2)[None],
            keys,
            values,
            scale=attention.scale,
            mask=self._mask,
            sinks=attention.sinks,
        )
        return mixed.squeeze(0).transpose(1, 0, 2)


class PaddedAttention:
    """Segments of one row each, by MLX's own attention. Their keys are gathered to one length."""

    def __init__(self, segments: Sequence[SegmentKeys], attention: Attention[mx.array]) -> None:
        self.rows = len(segments)
        lengths = np.array([len(segment.mask.keys) for segment in segments])
        longest = lengths.max()
        # The padding repeats a row's own key. Another request's could be NaN, which no mask hides.
        offsets = _stack_padded([_offsets(segment.location) for segment in segments], longest)
        self._offsets = mx.array(offsets[:, None])
        # By a layer's length: after an arena has failed to grow, some layers are longer.
        self._indices: dict[int, mx.array] = {}

        visible = np.arange(longest) < lengths.reshape(-1, 1, 1, 1)
        # Left to broadcast it over the heads, Metal would copy it in each layer.
        self._mask = upload(visible.repeat(attention.heads.query_heads, 1))
        if (table := attention.position_bias) is not None:
            reach = table.shape[1] // 2
            columns = _stack_padded([s.mask.bias_columns(reach)[0] for s in segments], longest)
            bias = mx.take(table, mx.array(columns[:, None]), 1).transpose(1, 0, 2, 3)
            self._mask = mx.contiguous(mx.where(self._mask, bias, -mx.inf))

    def __call__(
        self, queries: mx.array, kv: Sequence[mx.array], attention: Attention[mx.array]
    ) -> mx.array:
        keys, values = map(self._gathered, kv)
        mixed = mx.fast.scaled_dot_product_attention(
            queries[:, :, None],
            keys,
            values,
            scale=attention.scale,
            mask=self._mask,
            sinks=attention.sinks,
        )
        return mixed.squeeze(2)

    def _gathered(self, held: mx.array) -> mx.array:
        """[rows, heads, keys, dim]. Taken along the first axis, which has the fastest kernel."""
        _, heads, positions, _ = held.shape
        if positions not in self._indices:
            head_starts = np.arange(heads, dtype=np.int32) * positions
            self._indices[positions] = mx.array(head_starts[:, None]) + self._offsets
        return mx.take(held.flatten(0, 2), self._indices[positions], 0)


class PagedAttention:
    """Any segments, by our kernel. It treats each row as a decode step, and copies no keys."""

    def __init__(self, segments: Sequence[SegmentKeys], kernels: Kernels) -> None:
        self.rows = sum(len(segment.mask.queries) for segment in segments)
        self._kernels = kernels
        extents: list[int] = []
        slots: list[int] = []
        for segment in segments:
            mask = segment.mask
            page_zero = len(slots) - mask.keys.start // PAGE
            slots += segment.location.slots
            for position in mask.queries:
                first = max(position + 1 - mask.window, 0) if mask.window else 0
                end = min(position + 1 + mask.lookahead, mask.keys.stop)
                extents += position, first, end, page_zero
        self._tables = PageTables.of(extents, slots)

    def __call__(
        self, queries: mx.array, kv: Sequence[mx.array], attention: Attention[mx.array]
    ) -> mx.array:
        return self._kernels.attend(queries, kv, self._tables, attention)


def _mask(mask: AttentionMask, attention: Attention[mx.array]) -> mx.array | str | None:
    table = attention.position_bias
    if table is not None:
        bias = table[:, mx.array(mask.bias_columns(table.shape[1] // 2))][None]
        if mask.hides_keys:
            return mx.where(upload(mask.visible()), bias, -mx.inf)
        return bias
    if not mask.hides_keys:
        return None
    return upload(mask.visible()) if attention.window else "causal"


def _offsets(location: KeyLocation) -> NDArray[np.int32]:
    page_starts = np.array(location.slots, np.int32) * PAGE
    whole_pages = page_starts[:, None] + np.arange(PAGE, dtype=np.int32)
    return np.asarray(whole_pages.ravel()[location.in_gathered], np.int32)


def _stack_padded(rows: Sequence[NDArray[np.int32]], length: int) -> NDArray[np.int32]:
    """Each row goes on with its last value."""
    return np.stack([row.take(np.arange(length), mode="clip") for row in rows])
