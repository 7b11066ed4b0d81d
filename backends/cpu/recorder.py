"""The ops on the CPU. Each only records kernel calls; a step runs the program that results."""

from backends.cpu.arguments import (
    ACTIVATIONS,
    ActivateArgs,
    AddArgs,
    AttentionArgs,
    ClampArgs,
    GateArgs,
    LayerNormArgs,
    RmsNormArgs,
    SoftcapArgs,
    WriteKvArgs,
)
from backends.cpu.buffers import PADDING, CpuVector
from backends.cpu.encoder_attention import needs_pages, record_encoder_attention
from backends.cpu.entry_points import Kernels
from backends.cpu.experts import ExpertsRecorder
from backends.cpu.linear import LinearRecorder
from backends.cpu.matrix import Matrix
from backends.cpu.pages import PageFormat
from backends.cpu.program import Program, Tape, TapeColumns, TapeRows
from backends.cpu.recurrent import RecurrentRecorder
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
from backends.ops.protocol import (
    Activation,
    Attention,
    Convolution,
    DeltaRule,
    Experts,
    LayerNorm,
    RmsNorm,
    Stage,
    run_stage,
)

RowRecord = (
    RmsNormArgs
    | LayerNormArgs
    | ClampArgs
    | ActivateArgs
    | GateArgs
    | AddArgs
    | SoftcapArgs
    | WriteKvArgs
)


def record_program(
    kernels: Kernels,
    threads: int,
    page_format: PageFormat,
    stage: Stage,
    x_shape: tuple[int, int],
    batch: BatchShape,
) -> Program:
    tape = Tape()
    x = tape.rows(*x_shape)
    result = run_stage(stage, Recorder(kernels, threads, page_format, batch, tape), x)
    return Program(tape, x, result)


class Recorder:
    def __init__(
        self, kernels: Kernels, threads: int, page_format: PageFormat, batch: BatchShape, tape: Tape
    ) -> None:
        self._kernels = kernels
        self._threads = threads
        self._page_format = page_format
        self._batch = batch
        self._tape = tape
        self._linear = LinearRecorder(kernels, threads, tape)
        self._recurrent = RecurrentRecorder(kernels, threads, tape, batch.segments)

    def linear(self, x: TapeRows, matrix: Matrix, *, residual: TapeRows | None = None) -> TapeRows:
        return self._linear.record(x, matrix, residual)

    def rms_norm(self, x: TapeRows, norm: RmsNorm[CpuVector]) -> TapeRows:
        out = self._tape.rows(x.count, x.width)
        (width,) = norm.weight.shape
        record = RmsNormArgs(
            rows=x.count,
            runs=x.width // width,
            width=width,
            x=x.address,
            x_stride=x.stride,
            out=out.address,
            out_stride=out.stride,
            weight=norm.weight.address,
            epsilon=float(norm.epsilon),
        )
        self._add_by_rows(self._kernels.rms_norm, record)
        return out

    def layer_norm(self, x: TapeRows, norm: LayerNorm[CpuVector]) -> TapeRows:
        out = self._tape.rows(x.count, x.width)
        record = LayerNormArgs(
            rows=x.count,
            width=x.width,
            x=x.address,
            x_stride=x.stride,
            out=out.address,
            out_stride=out.stride,
            weight=norm.weight.address,
            bias=norm.bias.address,
            epsilon=float(norm.epsilon),
        )
        self._add_by_rows(self._kernels.layer_norm, record)
        return out

    def add(self, x: TapeRows | None, y: TapeRows, *, scale: float = 1.0) -> TapeRows:
        out = self._tape.rows(y.count, y.width)
        record = AddArgs(
            rows=y.count,
            width=y.width,
            x=x.address if x else 0,
            x_stride=x.stride if x else 0,
            y=y.address,
            y_stride=y.stride,
            out=out.address,
            out_stride=out.stride,
            scale=float(scale),
        )
        self._add_by_rows(self._kernels.add, record)
        return out

    def scale(self, x: TapeRows, factor: float) -> TapeRows:
        return self.add(None, x, scale=factor)

    def softcap(self, x: TapeRows, cap: float) -> TapeRows:
        out = self._tape.rows(x.count, x.width)
        record = SoftcapArgs(
            x.count, x.width, x.address, x.stride, out.address, out.stride, float(cap)
        )
        self._add_by_rows(self._kernels.softcap, record)
        return out

    def clamp(self, x: TapeRows, low: float, high: float) -> TapeRows:
        out = self._tape.rows(x.count, x.width)
        record = ClampArgs(
            x.count, x.width, x.address, x.stride, out.address, out.stride, float(low), float(high)
        )
        self._add_by_rows(self._kernels.clamp, record)
        return out

    def activate(self, x: TapeRows, activation: Activation, *, gated: bool) -> TapeRows:
        out = self._tape.rows(x.count, x.width // 2 if gated else x.width)
        kind = ACTIVATIONS.index(activation)
        record = ActivateArgs(
            x.count, out.width, x.address, x.stride, out.address, out.stride, kind, gated
        )
        self._add_by_rows(self._kernels.activate, record)
        return out

    def gate(self, x: TapeRows, gates: TapeRows, activation: Activation) -> TapeRows:
        out = self._tape.rows(x.count, x.width)
        record = GateArgs(
            rows=x.count,
            width=x.width,
            x=x.address,
            x_stride=x.stride,
            gates=gates.address,
            gates_stride=gates.stride,
            run=x.width // gates.width,
            out=out.address,
            out_stride=out.stride,
            activation=ACTIVATIONS.index(activation),
        )
        self._add_by_rows(self._kernels.gate, record)
        return out

    def columns(self, x: TapeRows, start: int, stop: int) -> TapeRows:
        return TapeColumns(x, start, stop)

    def experts(
        self,
        x: TapeRows,
        logits: TapeRows,
        experts: Experts[Matrix, CpuVector],
        *,
        residual: TapeRows | None = None,
    ) -> TapeRows:
        recorder = ExpertsRecorder(self._kernels, self._threads, self._tape, experts, x.count)
        return recorder.record(x, logits, residual)

    def convolve(self, x: TapeRows, convolution: Convolution[CpuVector]) -> TapeRows:
        return self._recurrent.convolve(x, convolution)

    def delta_rule(self, qkv: TapeRows, ba: TapeRows, rule: DeltaRule[CpuVector]) -> TapeRows:
        return self._recurrent.delta_rule(qkv, ba, rule)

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
            self._add_by_rows(self._kernels.write, record)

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
        scratch_rows = block_rows * heads.query_heads // heads.kv_heads
        scratch_width = 2 * round_up(heads.dim, PADDING) + LANES + longest
        scratch = self._tape.rows(self._threads * scratch_rows, scratch_width)
        record = AttentionArgs(
            x=x.address,
            x_stride=x.stride,
            out=out.address,
            out_stride=out.stride,
            heads=heads.query_heads,
            key_heads=heads.kv_heads,
            dim=heads.dim,
            blocks=self._tape.table(QueryBlocks(pages)),
            layer_offset=self._layer_offset(attention),
            head_bytes=self._page_format.head_bytes(heads.dim),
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
        )
        self._tape.add(self._kernels.attend, self._batch.blocks * heads.kv_heads, record)
        return out

    def _add_by_rows(self, kernel: int, record: RowRecord) -> None:
        self._tape.add(kernel, min(record.rows, self._threads), record)
