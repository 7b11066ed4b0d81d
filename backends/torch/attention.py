"""Attention on a torch device: one cache write for all segments, then fused attention for each."""

from collections.abc import Sequence
from functools import cached_property
from typing import cast

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from backends.ops.masks import AttentionMask
from backends.ops.placement import locate_keys
from backends.ops.protocol import Attention, Segment
from backends.ops.rope import Rope
from backends.torch.arena import TorchArena
from backends.torch.transfer import upload


class Rotation:
    """One RoPE at the positions of a pass."""

    def __init__(self, rope: Rope, segments: Sequence[Segment], like: Tensor) -> None:
        parts = [rope.cos_sin(s.position, s.count, long=s.cache.long_rope) for s in segments]
        cos, sin = np.concatenate(parts)[:, None].transpose(2, 0, 1, 3)
        both = np.stack([np.concatenate([cos, cos], -1), np.concatenate([-sin, sin], -1)])
        self._cos, self._signed_sin = upload(both, like.device).to(like.dtype).unbind()

    def apply(self, heads: Tensor) -> None:
        """In place, on [rows, heads, dim]."""
        width = self._cos.shape[-1]
        rotated = heads[..., :width]
        swapped = rotated.roll(width // 2, -1)
        rotated.mul_(self._cos).addcmul_(swapped, self._signed_sin)


class PagedKv:
    """The keys and values of a pass's segments, in one group's arena."""

    def __init__(
        self, group: int, segments: Sequence[Segment], attention_masks: Sequence[AttentionMask]
    ) -> None:
        self._arena = cast(TorchArena, segments[0].cache.tables[group].store)
        self._device = self._arena.layers[0].device
        self._attention_masks = attention_masks
        self._locations = locate_keys(self._arena, group, segments, attention_masks)
        self._reads: list[tuple[Tensor | None, slice]] = []
        for location in self._locations:
            if in_place := location.in_place:
                self._reads.append((None, in_place))
            else:
                slots = upload(np.array(location.slots), self._device)
                self._reads.append((slots, location.in_gathered))

    def write(self, layer: int, kv: Tensor) -> None:
        held = self._arena.layers[layer]
        if isinstance(self._slot_mapping, slice):
            held[:, :, self._slot_mapping] = kv
        else:
            held.index_copy_(2, self._slot_mapping, kv)

    def read(self, layer: int, segment: int) -> Tensor:
        slots, offsets = self._reads[segment]
        held = self._arena.layers[layer] if slots is None else self._arena.gather(layer, slots)
        return held[:, :, offsets]

    @cached_property
    def _slot_mapping(self) -> Tensor | slice:
        pairs = zip(self._locations, self._attention_masks, strict=True)
        runs = [run for location, seen in pairs for run in location.runs(seen.queries)]
        if len(runs) == 1:
            return slice(runs[0].start, runs[0].stop)
        return upload(np.array([at for run in runs for at in run]), self._device)


class BatchAttention:
    """What the layers of one kind share in a pass. A `kv` is [2, heads, rows, dim]."""

    def __init__(
        self,
        segments: Sequence[Segment],
        attention: Attention[Tensor],
        like: Tensor,
        *,
        cross: bool,
    ) -> None:
        attention_masks = [
            AttentionMask.of(segment, attention, cross=cross) for segment in segments
        ]
        self._counts = [segment.count for segment in segments]
        self._masks = [_mask(attention_mask, attention, like) for attention_mask in attention_masks]
        self._paged = None
        if attention.cache:
            self._paged = PagedKv(attention.cache.group, segments, attention_masks)
        self._uncached: Sequence[Tensor] = ()

    def write(self, kv: Tensor, attention: Attention[Tensor]) -> None:
        if self._paged and attention.cache:
            self._paged.write(attention.cache.index, kv)
        else:
            self._uncached = kv.split(self._counts, 2)

    def attend(self, queries: Tensor, attention: Attention[Tensor]) -> Tensor:
        """`queries` is [rows, heads, dim]."""
        heads = attention.heads
        results = []
        for index, own in enumerate(queries.split(self._counts)):
            keys, values = self._read(index, attention)[:, None].unbind()
            # The queries that share a key head go in as more rows, which every fused kernel takes.
            folded = own.transpose(0, 1).reshape(1, heads.kv_heads, -1, heads.dim)
            mask = self._masks[index]
            mixed = scaled_dot_product_attention(folded, keys, values, mask, scale=attention.scale)
            results.append(
                mixed.reshape(heads.query_heads, len(own), -1).transpose(0, 1).flatten(1)
            )
        return torch.cat(results) if len(results) > 1 else results[0]

    def _read(self, segment: int, attention: Attention[Tensor]) -> Tensor:
        if self._paged and attention.cache:
            return self._paged.read(attention.cache.index, segment)
        return self._uncached[segment]


def _mask(
    attention_mask: AttentionMask, attention: Attention[Tensor], like: Tensor
) -> Tensor | None:
    mask = None
    if attention_mask.hides_keys:
        additive = np.where(attention_mask.visible(), 0, -np.inf).astype(np.float32)
        group_size = attention.heads.query_heads // attention.heads.kv_heads
        mask = upload(additive, like.device).to(like.dtype).repeat(group_size, 1)
    table = attention.position_bias
    if table is None:
        return mask
    columns = upload(attention_mask.bias_columns(table.shape[1] // 2), like.device)
    bias = table[None, :, columns]
    return bias if mask is None else bias + mask
