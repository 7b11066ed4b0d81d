"""The ops on the CPU. Each only records kernel calls; a step runs the program that results."""

from backends.cpu.arguments import (
    ACTIVATIONS,
    ActivateArgs,
    AddArgs,
    ClampArgs,
    GateArgs,
    LayerNormArgs,
    RmsNormArgs,
    SoftcapArgs,
)
from backends.cpu.attention import AttentionRecorder
from backends.cpu.buffers import CpuVector
from backends.cpu.entry_points import Kernels
from backends.cpu.experts import ExpertsRecorder
from backends.cpu.linear import LinearRecorder
from backends.cpu.matrix import Matrix
from backends.cpu.page_format import PageFormat
from backends.cpu.program import Program, Tape, TapeColumns, TapeRows
from backends.cpu.recurrent import RecurrentRecorder
from backends.cpu.tables import BatchShape
from backends.cpu.tasks import elementwise_tasks, row_tasks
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

RowRecord = RmsNormArgs | LayerNormArgs | ClampArgs | GateArgs | AddArgs | SoftcapArgs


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
        self._tape = tape
        self._linear = LinearRecorder(kernels, threads, tape)
        self._attention = AttentionRecorder(kernels, threads, tape, page_format, batch)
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
        self._add_by_rows(self._kernels.rms_norm, record, out)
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
        self._add_by_rows(self._kernels.layer_norm, record, out)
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
        self._add_by_rows(self._kernels.add, record, out)
        return out

    def scale(self, x: TapeRows, factor: float) -> TapeRows:
        return self.add(None, x, scale=factor)

    def softcap(self, x: TapeRows, cap: float) -> TapeRows:
        out = self._tape.rows(x.count, x.width)
        record = SoftcapArgs(
            x.count, x.width, x.address, x.stride, out.address, out.stride, float(cap)
        )
        self._add_by_rows(self._kernels.softcap, record, out)
        return out

    def clamp(self, x: TapeRows, low: float, high: float) -> TapeRows:
        out = self._tape.rows(x.count, x.width)
        record = ClampArgs(
            x.count, x.width, x.address, x.stride, out.address, out.stride, float(low), float(high)
        )
        self._add_by_rows(self._kernels.clamp, record, out)
        return out

    def activate(self, x: TapeRows, activation: Activation, *, gated: bool) -> TapeRows:
        out = self._tape.rows(x.count, x.width // 2 if gated else x.width)
        kind = ACTIVATIONS.index(activation)
        record = ActivateArgs(
            x.count, out.width, x.address, x.stride, out.address, out.stride, kind, gated
        )
        tasks = elementwise_tasks(out.count * out.width, self._threads)
        self._tape.add(self._kernels.activate, tasks, record)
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
        self._add_by_rows(self._kernels.gate, record, out)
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
        return self._attention.self_attention(qkv, attention)

    def write_kv(self, kv: TapeRows, attention: Attention[CpuVector]) -> None:
        self._attention.write_kv(kv, attention)

    def cross_attention(self, queries: TapeRows, attention: Attention[CpuVector]) -> TapeRows:
        return self._attention.cross_attention(queries, attention)

    def _add_by_rows(self, kernel: int, record: RowRecord, out: TapeRows) -> None:
        self._tape.add(kernel, row_tasks(out.count, out.width, self._threads), record)
