"""Keys and values as MLX arrays, and fused attention over them, span by span."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, cast

import mlx.core as mx
import numpy as np

from backends.mlx.matrix import upload
from backends.ops.masks import View, capacity_for, claim, mask_key
from backends.ops.protocol import Attention, Segment
from backends.ops.rope import RopeTable


class MlxStore:
    def __init__(self) -> None:
        self.length = 0
        self.layers: dict[int, list[mx.array]] = {}  # keys and values: [1, heads, capacity, dim]

    def fork(self, length: int) -> "MlxStore":
        """Assigning to a slice rebinds that one Python object, so new objects are independent."""
        forked, capacity = MlxStore(), capacity_for(length)
        forked.length = length
        for layer, pair in self.layers.items():
            forked.layers[layer] = [mx.contiguous(held[:, :, :capacity]) for held in pair]
        mx.async_eval(forked.layers)
        return forked

    def write(self, layer: int, position: int, new: Sequence[mx.array]) -> None:
        pair, capacity = (
            self.layers.setdefault(layer, [a[:, :, :0] for a in new]),
            capacity_for(self.length),
        )
        for index, rows in enumerate(new):
            if pair[index].shape[2] != capacity:
                room = mx.zeros((*rows.shape[:2], capacity - position, rows.shape[3]), rows.dtype)
                pair[index] = mx.concatenate([pair[index][:, :, :position], room], 2)
            pair[index][:, :, position : self.length] = rows


class Layout:
    def __init__(self, segments: Sequence[Segment], dtype: mx.Dtype) -> None:
        self._dtype = dtype
        self._segments = segments
        self.stores = [cast(MlxStore, segment.store) for segment in segments]
        self._views = list(map(claim, segments, self.stores))
        self._masks: dict[Any, list[Any]] = {}
        self._periods = {s.rotary: mx.array(1 / s.rotary.frequencies) for s in segments if s.rotary}

    def spans(self, x: mx.array, dim: int) -> list[mx.array]:
        """From [rows, heads * dim] to [1, heads, count, dim] for each span."""
        heads = x.reshape(1, len(x), -1, dim).transpose(0, 2, 1, 3)
        cuts = list(accumulate(view.count for view in self._views[:-1]))
        return list(mx.split(heads, cuts, 2)) if cuts else [heads]

    def rotated(self, spans: Sequence[mx.array]) -> list[mx.array]:
        return [
            self._rotated(span, segment.rotary, segment.position or 0) if segment.rotary else span
            for span, segment in zip(spans, self._segments, strict=True)
        ]

    def write(self, keys: Sequence[mx.array], values: Sequence[mx.array], layer: int) -> None:
        for store, view, *new in zip(self.stores, self._views, keys, values, strict=True):
            store.write(layer, view.position, new)

    def read(self, queries: Sequence[mx.array], layer: int, attention: Attention) -> mx.array:
        if (key := mask_key(attention)) not in self._masks:
            self._masks[key] = [self._mask(view, attention) for view in self._views]
        results = []
        for store, view, span, mask in zip(
            self.stores, self._views, queries, self._masks[key], strict=True
        ):
            keys, values = (
                a[:, :, view.first_key(attention) : view.length] for a in store.layers[layer]
            )
            results.append(
                mx.fast.scaled_dot_product_attention(
                    span, keys, values, scale=attention.scale, mask=mask
                )
            )
        mixed = mx.concatenate(results, 2) if len(results) > 1 else results[0]
        return mixed.transpose(0, 2, 1, 3).reshape(mixed.shape[2], -1)

    def _rotated(self, span: mx.array, rotary: RopeTable, position: int) -> mx.array:
        turned, periods = 2 * len(rotary.frequencies), self._periods[rotary]
        if rotary.scale != 1:
            scales = np.where(np.arange(span.shape[-1]) < turned, rotary.scale, 1)
            span = span * mx.array(scales.astype(np.float32)).astype(self._dtype)
        return mx.fast.rope(
            span, turned, traditional=False, base=None, scale=1.0, offset=position, freqs=periods
        )

    def _mask(self, view: View, attention: Attention) -> Any:
        hides, table = view.hides_keys(attention), attention.distance_bias
        if table is not None:
            bias = table[:, mx.array(view.bias_columns(attention, table.shape[1] // 2))][None]
            return mx.where(upload(view.visible(attention)), bias, -mx.inf) if hides else bias
        if hides and attention.window:
            return upload(view.visible(attention))
        return "causal" if hides else None
