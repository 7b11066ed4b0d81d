"""Attention with no cache, by MLX's own. Many short texts share a call."""

from collections.abc import Sequence

import mlx.core as mx

from backends.mlx.matrix import upload
from backends.ops.protocol import Attention, Segment
from backends.ops.uncached import PaddedBatch, padded_batches, result_rows

FUSED_DIMS = (64, 80, 128)  # for heads of any other size, Metal writes out all the scores


class EncoderAttention:
    """What the layers of one kind share in a pass. All heads are [rows, heads, dim]."""

    def __init__(self, segments: Sequence[Segment], attention: Attention[mx.array]) -> None:
        dim = attention.heads.dim
        fused_dim = _fused_dim(dim)
        self._spare_columns = fused_dim - dim if fused_dim else 0
        batches = padded_batches(segments, attention, fused=fused_dim is not None)
        self._calls = [_Call(batch) for batch in batches]
        self._result_rows = upload(result_rows(batches))

    def __call__(
        self, queries: mx.array, keys: mx.array, values: mx.array, scale: float
    ) -> mx.array:
        """Returns [rows, heads * dim]."""
        dim = queries.shape[2]
        queries, keys, values = map(self._widened, (queries, keys, values))
        results = [call(queries, keys, values, scale) for call in self._calls]
        return mx.concatenate(results)[:, :, :dim][self._result_rows].flatten(1)

    def _widened(self, heads: mx.array) -> mx.array:
        """Columns of zeros change no score."""
        if not self._spare_columns:
            return heads
        return mx.pad(heads, [(0, 0), (0, 0), (0, self._spare_columns)])


class _Call:
    def __init__(self, batch: PaddedBatch) -> None:
        self._query_rows = upload(batch.query_rows())
        self._key_rows = upload(batch.key_rows())
        self._mask = self._mask_for(batch)

    def __call__(
        self, queries: mx.array, keys: mx.array, values: mx.array, scale: float
    ) -> mx.array:
        mixed = mx.fast.scaled_dot_product_attention(
            queries[self._query_rows].swapaxes(1, 2),
            keys[self._key_rows].swapaxes(1, 2),
            values[self._key_rows].swapaxes(1, 2),
            scale=scale,
            mask=self._mask,
        )
        return mixed.swapaxes(1, 2).flatten(0, 1)

    def _mask_for(self, batch: PaddedBatch) -> mx.array | str | None:
        if batch.is_causal:
            return "causal"
        real_keys = batch.real_keys()
        visible = upload(real_keys[:, None, None])
        if not batch.hides_real_keys:
            return None if real_keys.all() else visible
        keys = self._key_rows[:, None, None]
        queries = self._query_rows[:, None, :, None]
        visible = visible & (keys <= queries + batch.lookahead)
        return visible & (keys > queries - batch.window) if batch.window else visible


def _fused_dim(dim: int) -> int | None:
    """The CPU build fuses none."""
    if not mx.metal.is_available():
        return None
    return next((fused for fused in FUSED_DIMS if fused >= dim), None)
