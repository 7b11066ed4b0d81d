"""The ops as kernels, for the segments of one pass.

What is mostly read by a product (the rows from a norm, an activation, a gate or attention) is in
the card's type. All other rows, the residual among them, are float32. A layer norm's rows may be
the residual too, so it writes both.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from backends.cache.kinds import pages_for
from backends.ops.protocol import (
    Activation,
    Attention,
    Convolution,
    DeltaRule,
    Experts,
    Heads,
    LayerNorm,
    PageShape,
    RmsNorm,
    Segment,
)
from backends.ops.uncached import kept
from backends.torch.kernels import elementwise
from backends.torch.kernels.attention import attend, queries_per_tile
from backends.torch.kernels.convolution import convolve, tiles_for
from backends.torch.kernels.delta_rule import delta_rule
from backends.torch.kernels.experts import mix_experts
from backends.torch.kernels.gate import gate
from backends.torch.kernels.gpu import Gpu
from backends.torch.kernels.matrix import Matrix
from backends.torch.kernels.norm import layer_norm, rms_norm
from backends.torch.kernels.pages import allocate_pages, page_addresses
from backends.torch.kernels.product import product
from backends.torch.kernels.rotary import rotate_and_write
from backends.torch.kernels.states import StateTiles
from backends.torch.kernels.tables import (
    AttentionTable,
    PassShape,
    QueryScaleTable,
    RopeTable,
    SpareRows,
    Table,
)
from backends.torch.transfer import upload


class TritonOps:
    def __init__(self, gpu: Gpu, segments: Sequence[Segment], shape: PassShape) -> None:
        self.tables: dict[Table, list[Tensor]] = {}
        self.scratch: dict[Heads, Tensor] = {}  # pages for an encoder, whose layers take turns
        self._gpu = gpu
        self._segments = segments
        self._shape = shape
        self._last_normed: tuple[Tensor, Tensor] | None = None  # rows, and their parts' sum
        self._last_rounded: tuple[Tensor, Tensor] | None = None  # rows, also in the card's type

    def linear(self, x: Tensor, matrix: Matrix, *, residual: Tensor | None = None) -> Tensor:
        if residual is not None:
            residual = self._sum_of(residual)
        return product(self._gpu, self._rounded(x), matrix, residual)

    def rms_norm(self, x: Tensor, norm: RmsNorm[Tensor]) -> Tensor:
        normed, total = rms_norm(self._gpu, self._compact(x), norm)
        self._last_normed = x, total
        return normed

    def layer_norm(self, x: Tensor, norm: LayerNorm[Tensor]) -> Tensor:
        normed, rounded = layer_norm(self._gpu, self._compact(x), norm)
        self._last_rounded = normed, rounded
        return normed

    def add(self, x: Tensor, y: Tensor, *, scale: float = 1.0) -> Tensor:
        x = self._compact(x)
        return elementwise.apply(self._gpu, y, "scale", torch.float32, factor=scale, residual=x)

    def scale(self, x: Tensor, factor: float) -> Tensor:
        return elementwise.apply(self._gpu, x, "scale", torch.float32, factor=factor)

    def softcap(self, x: Tensor, cap: float) -> Tensor:
        return elementwise.apply(self._gpu, x, "softcap", torch.float32, factor=cap)

    def clamp(self, x: Tensor, low: float, high: float) -> Tensor:
        return elementwise.apply(self._gpu, x, elementwise.Clamp(low, high), torch.float32)

    def activate(self, x: Tensor, activation: Activation, *, gated: bool) -> Tensor:
        return elementwise.apply(self._gpu, x, activation, self._gpu.dtype, gated=gated)

    def gate(self, x: Tensor, gates: Tensor, activation: Activation) -> Tensor:
        return gate(self._gpu, x, gates, activation)

    def columns(self, x: Tensor, start: int, stop: int) -> Tensor:
        return x[:, :, start:stop]

    def experts(
        self,
        x: Tensor,
        logits: Tensor,
        experts: Experts[Matrix, Tensor],
        *,
        residual: Tensor | None = None,
    ) -> Tensor:
        if residual is not None:
            residual = self._sum_of(residual)
        x = self._rounded(x)
        (spare_rows,) = self._table(SpareRows())
        return mix_experts(self._gpu, x, logits, experts, residual, spare_rows)

    def convolve(self, x: Tensor, convolution: Convolution[Tensor]) -> Tensor:
        (tiles,) = self._table(tiles_for(convolution))
        return convolve(self._gpu, x, convolution, tiles)

    def delta_rule(self, qkv: Tensor, ba: Tensor, rule: DeltaRule[Tensor]) -> Tensor:
        (segments,) = self._table(StateTiles(rule.state.group))
        return delta_rule(self._gpu, summed(self._gpu, qkv, torch.float32), ba, rule, segments)

    def self_attention(self, qkv: Tensor, attention: Attention[Tensor]) -> Tensor:
        slots, tiles, pages = self._attention_table(attention, cross=False)
        cos_sin = self._table(RopeTable(attention.rope))[0] if attention.rope else None
        scale = attention.query_scale
        factors = self._table(QueryScaleTable(scale))[0] if scale else None
        heads = replace(attention.heads, kv_heads=0) if attention.queries_only else attention.heads
        queries = rotate_and_write(self._gpu, qkv, heads, attention, cos_sin, slots, factors)
        return attend(self._gpu, queries, attention, tiles, pages, self._shape.keys)

    def write_kv(self, kv: Tensor, attention: Attention[Tensor]) -> None:
        slots, _, _ = self._attention_table(attention, cross=True)
        heads = replace(attention.heads, query_heads=0)
        rotate_and_write(self._gpu, kv, heads, attention, None, slots)

    def cross_attention(self, queries: Tensor, attention: Attention[Tensor]) -> Tensor:
        _, tiles, pages = self._attention_table(attention, cross=True)
        queries = summed(self._gpu, queries, self._gpu.dtype)
        heads = queries.view(-1, attention.heads.query_heads, attention.heads.dim)
        return attend(self._gpu, heads, attention, tiles, pages, self._shape.keys)

    def _compact(self, x: Tensor) -> Tensor:
        """For the kernels that take no stride."""
        return summed(self._gpu, x, torch.float32) if _is_cut(x) else x

    def _rounded(self, x: Tensor) -> Tensor:
        """A product's input."""
        if self._last_rounded and self._last_rounded[0] is x:
            return self._last_rounded[1]
        return summed(self._gpu, x, self._gpu.dtype)

    def _sum_of(self, x: Tensor) -> Tensor:
        """A residual has mostly just been normed, which added it up."""
        if self._last_normed and self._last_normed[0] is x:
            return self._last_normed[1]
        return summed(self._gpu, x, torch.float32)

    def _attention_table(self, attention: Attention[Tensor], *, cross: bool) -> list[Tensor]:
        heads = attention.heads
        pages = attention.cache.group if attention.cache else self._scratch_addresses(heads)
        table = AttentionTable(
            pages,
            group_size=heads.query_heads // heads.kv_heads,
            tile_queries=queries_per_tile(heads.dim),
            lookahead=attention.lookahead(bidirectional=False),
            picture_lookahead=attention.lookahead(bidirectional=True),
            window=attention.window,
            cross=cross,
        )
        return self._table(table)

    def _scratch_addresses(self, heads: Heads) -> range:
        if heads not in self.scratch:
            count = sum(pages_for(segment.count) for segment in self._segments)
            shape = PageShape(1, heads.kv_heads, heads.dim)
            allocate = partial(allocate_pages, self._gpu, count, shape)
            self.scratch[heads] = kept(self._segments, (self._gpu, heads), allocate)
        return page_addresses(self.scratch[heads])

    def _table(self, table: Table) -> list[Tensor]:
        if table not in self.tables:
            build = partial(self._uploaded, table)
            self.tables[table] = kept(self._segments, (self._gpu, table), build)
        return self.tables[table]

    def _uploaded(self, table: Table) -> list[Tensor]:
        arrays = table.build(self._segments, self._shape)
        return [upload(array, self._gpu.device) for array in arrays]


def summed(gpu: Gpu, x: Tensor, dtype: torch.dtype) -> Tensor:
    """The rows as one compact part of this type. Most are so already."""
    if len(x) == 1 and x.dtype == dtype and not _is_cut(x):
        return x
    return elementwise.apply(gpu, x, "scale", dtype)


def _is_cut(x: Tensor) -> bool:
    """Whether it is columns of wider rows. torch calls one such row contiguous, and not two."""
    return x.stride(1) != x.shape[2]
