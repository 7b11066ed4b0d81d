"""Records attention over pages, and the writing of keys and values to them."""

from backends.cpu.arguments import SPLIT, AttentionArgs, WriteKvArgs
from backends.cpu.buffers import PADDING, CpuVector
from backends.cpu.encoder_attention import needs_pages, record_encoder_attention
from backends.cpu.entry_points import Kernels
from backends.cpu.page_format import PageFormat
from backends.cpu.program import Tape, TapeRows
from backends.cpu.tables import (
    BLOCK_ROWS,
    BatchShape,
    CachePages,
    Pages,
    QueryBlocks,
    ScratchPages,
    SlotMapping,
)
from backends.cpu.target import LANES, round_up
from backends.cpu.tasks import most_tasks, row_tasks
from backends.ops.protocol import Attention

MOST_PARTIAL_BYTES = 2**25


class AttentionRecorder:
    def __init__(
        self, kernels: Kernels, threads: int, tape: Tape, page_format: PageFormat, batch: BatchShape
    ) -> None:
        self._kernels = kernels
        self._threads = threads
        self._tape = tape
        self._page_format = page_format
        self._batch = batch

    def self_attention(self, qkv: TapeRows, attention: Attention[CpuVector]) -> TapeRows:
        if not needs_pages(attention):
            self._write(qkv, attention.heads.query_heads, attention, None)
            kernel = self._kernels.encoder_attention
            return record_encoder_attention(
                self._tape, kernel, self._threads, self._batch, qkv, attention
            )
        pages = self._pages(attention)
        # Where no block reads another's keys, it writes its own, and so fetches their page once.
        fused = self._batch.blocks == self._batch.segments and not attention.queries_only
        self._write(qkv, attention.heads.query_heads, attention, None if fused else pages)
        return self._attend(qkv, attention, pages, self._batch.block_rows, writes=fused)

    def write_kv(self, kv: TapeRows, attention: Attention[CpuVector]) -> None:
        self._write(kv, 0, attention, self._pages(attention))

    def cross_attention(self, queries: TapeRows, attention: Attention[CpuVector]) -> TapeRows:
        block_rows = min(BLOCK_ROWS, queries.count)  # a block may join several segments
        return self._attend(queries, attention, self._pages(attention, cross=True), block_rows)

    def _pages(self, attention: Attention[CpuVector], *, cross: bool = False) -> Pages:
        if attention.cache is None:
            return ScratchPages(self._layer_bytes(attention))
        return CachePages(attention.cache.group, attention.window, cross)

    def _layer_bytes(self, attention: Attention[CpuVector]) -> int:
        return attention.heads.kv_heads * self._page_format.head_bytes(attention.heads.dim)

    def _layer_offset(self, attention: Attention[CpuVector]) -> int:
        return attention.cache.index * self._layer_bytes(attention) if attention.cache else 0

    def _write(
        self, x: TapeRows, queries: int, attention: Attention[CpuVector], pages: Pages | None
    ) -> None:
        query_norm = attention.query_norm
        key_norm = attention.key_norm
        rope = attention.rope
        record = WriteKvArgs(
            rows=x.count,
            x=x.address,
            x_stride=x.stride,
            heads=queries,
            key_heads=0 if attention.queries_only else attention.heads.kv_heads,
            dim=attention.heads.dim,
            slot_mapping=self._tape.table(SlotMapping(pages)) if pages else 0,
            layer_offset=self._layer_offset(attention),
            head_bytes=self._page_format.head_bytes(attention.heads.dim),
            key_panel_bytes=self._page_format.key_panel_bytes(attention.heads.dim),
            query_norm=query_norm.weight.address if query_norm else 0,
            key_norm=key_norm.weight.address if key_norm else 0,
            value_norm=attention.value_norm.weight.address if attention.value_norm else 0,
            epsilon=float(query_norm.epsilon if query_norm else 0),
            cos_sin=self._tape.table(rope) if rope else 0,
            pairs=len(rope.frequencies) if rope else 0,
            query_scales=self._tape.table(attention.query_scale) if attention.query_scale else 0,
        )
        norms = (query_norm, key_norm, attention.value_norm)
        if pages or rope or attention.query_scale or any(norms):
            self._tape.add(self._kernels.write, row_tasks(x.count, x.width, self._threads), record)

    def _attend(
        self,
        x: TapeRows,
        attention: Attention[CpuVector],
        pages: Pages,
        block_rows: int,
        *,
        writes: bool = False,
    ) -> TapeRows:
        heads = attention.heads
        bias = attention.position_bias
        out = self._tape.rows(x.count, heads.query_heads * heads.dim)
        longest = self._batch.longest
        padded_dim = round_up(heads.dim, PADDING)
        partial_width = LANES + padded_dim
        scratch_rows = block_rows * heads.query_heads // heads.kv_heads
        scratch_width = padded_dim + 2 * partial_width + SPLIT
        scratch = self._tape.rows(self._threads * scratch_rows, scratch_width)
        splits = longest // SPLIT
        queries = x.count * heads.query_heads
        parts = self._parts(attention, 4 * queries * splits * partial_width)
        partials = self._tape.rows(queries, splits * partial_width) if parts > 1 else None
        record = AttentionArgs(
            x=x.address,
            x_stride=x.stride,
            out=out.address,
            out_stride=out.stride,
            heads=heads.query_heads,
            key_heads=heads.kv_heads,
            dim=heads.dim,
            padded_dim=padded_dim,
            partial_bytes=4 * partial_width,
            blocks=self._tape.table(QueryBlocks(pages)),
            layer_offset=self._layer_offset(attention),
            head_bytes=self._page_format.head_bytes(heads.dim),
            key_panel_bytes=self._page_format.key_panel_bytes(heads.dim),
            scale=float(attention.scale),
            lookahead=min(attention.lookahead(bidirectional=False), longest),
            bidirectional_lookahead=min(attention.lookahead(bidirectional=True), longest),
            window=attention.window or 0,
            position_bias=bias.address if bias else 0,
            reach=bias.shape[1] // 2 if bias else 0,
            sinks=attention.sinks.address if attention.sinks else 0,
            writes=writes,
            scratch=scratch.address,
            scratch_rows=scratch_rows,
            scratch_stride=scratch.stride,
            parts=parts,
            partials=partials.address if partials else 0,
            partials_stride=partials.stride if partials else 0,
        )
        tasks = self._batch.blocks * heads.kv_heads
        self._tape.add(self._kernels.attend, tasks * parts, record)
        if partials:
            self._tape.add(self._kernels.merge_splits, tasks, record)
        return out

    def _parts(self, attention: Attention[CpuVector], partial_bytes: int) -> int:
        """How many tasks share a block's positions, so that any one segment fills the threads."""
        batch = self._batch
        if partial_bytes > MOST_PARTIAL_BYTES:
            return 1
        tasks_of_a_segment = batch.blocks * attention.heads.kv_heads // batch.segments
        wanted = round(most_tasks(self._threads) / tasks_of_a_segment)
        visible = min(attention.window or batch.longest, batch.longest)
        return max(1, min(wanted, visible // SPLIT))
