"""Keys and values on a torch device, and fused attention over them, span by span."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import torch
from torch.nn.functional import scaled_dot_product_attention

from backends.ops.masks import View, capacity_for, claim, mask_key
from backends.ops.protocol import Attention, Segment
from backends.torch.transfer import upload


class TorchStore:
    def __init__(self) -> None:
        self.length = 0
        self.layers: dict[int, torch.Tensor] = {}  # each [2, heads, capacity, dim]

    def fork(self, length: int) -> "TorchStore":
        forked, capacity = TorchStore(), capacity_for(length)
        forked.length = length
        forked.layers = {layer: kv[:, :, :capacity].clone() for layer, kv in self.layers.items()}
        return forked

    def write(self, layer: int, position: int, kv: torch.Tensor) -> None:
        held, capacity = self.layers.get(layer), capacity_for(self.length)
        if held is None or held.shape[2] != capacity:
            self.layers[layer] = kv.new_zeros(2, kv.shape[1], capacity, kv.shape[3])
            if held is not None:
                self.layers[layer][:, :, :position] = held[:, :, :position]
        self.layers[layer][:, :, position : self.length] = kv


class Layout:
    def __init__(
        self, segments: Sequence[Segment], device: torch.device, dtype: torch.dtype
    ) -> None:
        self._device, self._dtype = device, dtype
        self._stores = [cast(TorchStore, segment.store) for segment in segments]
        self._views = list(map(claim, segments, self._stores))
        self._counts = [segment.count for segment in segments]
        self._masks: dict[Any, list[torch.Tensor | None]] = {}
        self._turns = None
        if turns := [s.rotary.turns(s.position or 0, s.count) for s in segments if s.rotary]:
            cos, sin = np.concatenate(turns)[:, None].transpose(2, 0, 1, 3)
            both = np.stack([np.concatenate(pair, -1) for pair in ((cos, cos), (-sin, sin))])
            self._turns = upload(both, device).to(dtype).unbind()

    def rotate(self, heads: torch.Tensor) -> None:
        """In place, on [rows, heads, dim]."""
        if self._turns:
            cos, signed_sin = self._turns
            turned = heads[..., : cos.shape[-1]]
            swapped = turned.roll(cos.shape[-1] // 2, -1)
            turned.mul_(cos).addcmul_(swapped, signed_sin)

    def write(self, kv: torch.Tensor, layer: int) -> None:
        """`kv` is [rows, 2 * heads, dim]."""
        spans = kv.unflatten(1, (2, -1)).permute(1, 2, 0, 3).split(self._counts, 2)
        for store, view, span in zip(self._stores, self._views, spans, strict=True):
            store.write(layer, view.position, span)

    def read(self, queries: torch.Tensor, layer: int, attention: Attention) -> torch.Tensor:
        if (key := mask_key(attention)) not in self._masks:
            self._masks[key] = [self._mask(view, attention) for view in self._views]
        heads, results = attention.heads, []
        spans = queries.split(self._counts)
        for store, view, span, mask in zip(
            self._stores, self._views, spans, self._masks[key], strict=True
        ):
            keys, values = store.layers[layer][
                :, None, :, view.first_key(attention) : view.length
            ].unbind()
            # The queries that share a key head go in as more rows, which every fused kernel takes.
            folded = span.transpose(0, 1).reshape(1, heads.keys, -1, heads.dim)
            mixed = scaled_dot_product_attention(folded, keys, values, mask, scale=attention.scale)
            results.append(mixed.reshape(heads.queries, view.count, -1).transpose(0, 1).flatten(1))
        return torch.cat(results) if len(results) > 1 else results[0]

    def _mask(self, view: View, attention: Attention) -> torch.Tensor | None:
        mask, heads = None, attention.heads
        if view.hides_keys(attention):
            hidden = np.where(view.visible(attention), 0, -np.inf).astype(np.float32)
            mask = (
                upload(hidden, self._device).to(self._dtype).repeat(heads.queries // heads.keys, 1)
            )
        if (table := attention.distance_bias) is not None:
            bias = table[
                None, :, upload(view.bias_columns(attention, table.shape[1] // 2), self._device)
            ]
            mask = bias if mask is None else bias + mask
        return mask
