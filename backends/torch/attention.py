"""Attention on a torch device: one cache write for all segments, then fused attention for each."""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention

from backends.ops.masks import AttentionMask
from backends.ops.placement import locate_keys
from backends.ops.protocol import Attention, Segment
from backends.ops.rope import Rope
from backends.torch.arena import TorchArena
from backends.torch.transfer import upload

MAX_SCORES = 2**26


class Rotation:
    """One RoPE at the positions of a pass."""

    def __init__(self, rope: Rope, segments: Sequence[Segment], like: Tensor) -> None:
        parts = [segment.cos_sin(rope) for segment in segments]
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
        results = []
        for index, own in enumerate(queries.split(self._counts)):
            kv = self._read(index, attention)
            mask = self._masks[index]
            if attention.sinks is not None:
                assert not isinstance(mask, str)
                mixed = _attend_with_sinks(own.transpose(0, 1), kv, mask, attention)
            elif isinstance(mask, str):
                mixed = _attend_causally(own.transpose(0, 1), kv, attention.scale)
            else:
                mixed = _attend(own.transpose(0, 1), kv, mask, attention.scale)
            results.append(mixed.transpose(0, 1).flatten(1))
        return torch.cat(results) if len(results) > 1 else results[0]

    def _read(self, segment: int, attention: Attention[Tensor]) -> Tensor:
        if self._paged and attention.cache:
            return self._paged.read(attention.cache.index, segment)
        return self._uncached[segment]


def _attend(queries: Tensor, kv: Tensor, mask: Tensor | None, scale: float) -> Tensor:
    """`queries` is [heads, rows, dim]. Those that share a key head go in as more rows."""
    keys, values = kv[:, None].unbind()
    folded = queries.reshape(1, keys.shape[1], -1, keys.shape[3])
    mixed = scaled_dot_product_attention(folded, keys, values, mask, scale=scale)
    return mixed.reshape(queries.shape)


def _attend_with_sinks(
    queries: Tensor, kv: Tensor, mask: Tensor | None, attention: Attention[Tensor]
) -> Tensor:
    """No fused kernel takes sinks. A few rows go at a time, to bound the scores' memory."""
    assert attention.sinks is not None
    heads, rows, _ = queries.shape
    keys, values = kv[:, :, None].unbind()  # [key heads, 1, positions, dim]
    grouped = torch.unflatten(queries, 0, (len(keys), -1))
    sinks = attention.sinks.float().view(len(keys), -1, 1, 1)
    step = max(1, MAX_SCORES // (heads * keys.shape[2]))
    results = []
    for start in range(0, rows, step):
        block = slice(start, min(start + step, rows))
        scores = (grouped[:, :, block] @ keys.mT).float().mul_(attention.scale)
        if mask is not None:
            scores += mask[block]
        total = torch.logaddexp(scores.logsumexp(-1, keepdim=True), sinks)
        results.append(scores.sub_(total).exp_().to(values.dtype) @ values)
    return torch.cat(results, 2).flatten(0, 1)


def _attend_causally(queries: Tensor, kv: Tensor, scale: float) -> Tensor:
    """The queries that share a key head go in as a batch, which every fused kernel takes."""
    _, kv_heads, length, _ = kv.shape
    rows = queries.shape[1]
    grouped = torch.unflatten(queries, 0, (kv_heads, -1))
    keys, values = kv[:, :, None].expand(-1, -1, grouped.shape[1], -1, -1).unbind()
    if rows == length:
        mixed = scaled_dot_product_attention(grouped, keys, values, is_causal=True, scale=scale)
    else:
        causal = causal_lower_right(rows, length)
        mixed = scaled_dot_product_attention(grouped, keys, values, causal, scale=scale)
    return mixed.flatten(0, 1)


def _mask(
    seen: AttentionMask, attention: Attention[Tensor], like: Tensor
) -> Tensor | Literal["causal"] | None:
    table = attention.position_bias
    if table is None and not seen.hides_keys:
        return None
    if table is None and attention.sinks is None and _causal_will_do(seen, like):
        return "causal"

    keys = torch.arange(seen.keys.start, seen.keys.stop, device=like.device)
    queries = torch.arange(seen.queries.start, seen.queries.stop, device=like.device)[:, None]
    if table is None:
        mask = like.new_zeros(len(seen.queries), len(seen.keys))
    else:
        reach = table.shape[1] // 2
        mask = table[None, :, (keys - queries).clamp_(-reach, reach) + reach]
    if seen.hides_later_keys:
        mask.masked_fill_(keys > queries + seen.lookahead, -torch.inf)
    if seen.window:
        mask.masked_fill_(keys <= queries - seen.window, -torch.inf)
    group_size = attention.heads.query_heads // attention.heads.kv_heads
    return mask if table is not None else mask.repeat(group_size, 1)


def _causal_will_do(seen: AttentionMask, like: Tensor) -> bool:
    """A mask rules out FlashAttention."""
    within_window = not seen.window or len(seen.keys) <= seen.window
    is_first_chunk = len(seen.keys) == len(seen.queries)
    has_kernel = is_first_chunk or _has_lower_right_attention(like.device)
    return seen.causal and within_window and has_kernel


def _has_lower_right_attention(device: torch.device) -> bool:
    """Whether causal queries can follow keys that are already cached."""
    return device.type == "cuda"
