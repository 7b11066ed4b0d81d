"""Attention with no cache, by torch's fused kernels. Many short texts share a call."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from backends.ops.protocol import Attention, Segment
from backends.ops.uncached import PaddedBatch, padded_batches, result_rows
from backends.torch.transfer import upload


class EncoderAttention:
    """What the layers of one kind share in a pass."""

    def __init__(
        self, segments: Sequence[Segment], attention: Attention[Tensor], like: Tensor
    ) -> None:
        # Apple's GPU may write out all the scores.
        batches = padded_batches(segments, attention, fused=not like.is_mps)
        self._calls = [_Call(batch, like.device) for batch in batches]
        self._result_rows = upload(result_rows(batches), like.device)

    def __call__(self, queries: Tensor, kv: Tensor, scale: float) -> Tensor:
        """Both are [rows, heads, dim], and the values' heads follow the keys'."""
        group_size = 2 * queries.shape[1] // kv.shape[1]
        if group_size > 1:  # the one kernel that takes a mask wants a key head for each query head
            kv = kv.repeat_interleave(group_size, 1)
        results = [call(queries, kv, scale) for call in self._calls]
        return torch.cat(results)[self._result_rows]


class _Call:
    def __init__(self, batch: PaddedBatch, device: torch.device) -> None:
        self._query_rows = upload(batch.query_rows(), device)
        self._key_rows = upload(batch.key_rows(), device)
        self._is_causal = batch.is_causal
        self._mask = None if batch.is_causal else self._mask_for(batch, device)

    def __call__(self, queries: Tensor, kv: Tensor, scale: float) -> Tensor:
        queries = queries[self._query_rows].transpose(1, 2)
        keys, values = kv[self._key_rows].transpose(1, 2).chunk(2, 1)
        mixed = scaled_dot_product_attention(
            queries, keys, values, self._mask, is_causal=self._is_causal, scale=scale
        )
        return mixed.transpose(1, 2).flatten(2).flatten(0, 1)

    def _mask_for(self, batch: PaddedBatch, device: torch.device) -> Tensor | None:
        real_keys = batch.real_keys()
        if not batch.hides_real_keys and real_keys.all():
            return None
        visible = upload(real_keys[:, None, None], device)
        if not batch.hides_real_keys:
            return visible
        keys = self._key_rows[:, None, None]
        queries = self._query_rows[:, None, :, None]
        visible = visible & (keys <= queries + batch.lookahead)
        return visible & (keys > queries - batch.window) if batch.window else visible
