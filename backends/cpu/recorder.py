"""The ops on the CPU. Each only records kernel calls; a step runs the program that results."""

from dataclasses import dataclass

from backends.checkpoint.quantisation.formats import Quant
from backends.cpu.arguments import (
    ACTIVATIONS,
    RUN,
    RUN_BYTES,
    Activate,
    Attend,
    Linear,
    Normalise,
    Quantise,
    Write,
)
from backends.cpu.buffers import PADDING
from backends.cpu.layout import TABLES, LayoutShape
from backends.cpu.matrix import Matrix
from backends.cpu.program import Program, Rows, Tape, placeholder
from backends.cpu.target import LANES, round_up
from backends.ops.protocol import Activation, Attention, Norm, Stage

TASKS_PER_THREAD = 4  # so that the others can cover for a thread that loses its core


@dataclass(frozen=True)
class Kernels:
    normalise: int
    activate: int
    quantise: int
    write: int
    attend: int


@dataclass(frozen=True)
class Layout:
    """Stands in for a step's layout."""

    shape: LayoutShape
    places: int
    blocks: int
    turns: int


def record_program(
    kernels: Kernels, threads: int, stage: Stage, x_shape: tuple[int, int], *shapes: LayoutShape
) -> Program:
    tape = Tape()
    x = tape.rows(*x_shape)
    layouts = [
        Layout(shape, *(placeholder(1 + TABLES * index + table) for table in range(TABLES)))
        for index, shape in enumerate(shapes)
    ]
    return Program(tape, x, stage(Recorder(kernels, threads, tape), x, *layouts))


class Recorder:
    def __init__(self, kernels: Kernels, threads: int, tape: Tape) -> None:
        self._kernels = kernels
        self._threads = threads
        self._tape = tape

    def linear(
        self, x: Rows, matrix: Matrix, *, norm: Norm | None = None, residual: Rows | None = None
    ) -> Rows:
        if norm:
            x = self._normalise(x, norm)
        out = self._tape.rows(x.count, matrix.outputs)
        for part in matrix.parts:
            source, stride, remainders = x, x.stride, 0
            if part.quant:
                source, stride, remainders = self._quantise(x, part.quant, matrix.spiky_input)
            record = Linear(
                rows=x.count,
                depth=x.width,
                x=source.address,
                x_stride=stride,
                remainders=remainders,
                out=out.address + part.column,
                out_stride=out.stride,
                weights=part.address,
                panels=part.count,
                panel_bytes=part.panel_bytes,
                bias=matrix.bias.address + part.column if matrix.bias else 0,
                residual=residual.address + part.column if residual else 0,
                residual_stride=residual.stride if residual else 0,
            )
            self._tape.add(part.kernel, min(part.count, TASKS_PER_THREAD * self._threads), record)
        return out

    def activate(self, x: Rows, activation: Activation, *, gated: bool) -> Rows:
        out = self._tape.rows(x.count, x.width // 2 if gated else x.width)
        kind = ACTIVATIONS.index(activation)
        record = Activate(
            x.count, out.width, x.address, x.stride, out.address, out.stride, kind, gated
        )
        self._add_by_rows(self._kernels.activate, record)
        return out

    def attend(self, qkv: Rows, layout: Layout, layer: int, attention: Attention) -> Rows:
        self._write(qkv, attention.heads.queries, layout, layer, attention)
        return self._read(qkv, layout, layer, attention)

    def remember(self, kv: Rows, layout: Layout, layer: int, attention: Attention) -> None:
        self._write(kv, 0, layout, layer, attention)

    def recall(self, queries: Rows, layout: Layout, layer: int, attention: Attention) -> Rows:
        return self._read(queries, layout, layer, attention)

    def _normalise(self, x: Rows, norm: Norm) -> Rows:
        out = self._tape.rows(x.count, x.width)
        gain, epsilon = norm.gain.address, float(norm.epsilon)
        record = Normalise(
            x.count, x.width, x.address, x.stride, out.address, out.stride, gain, epsilon
        )
        self._add_by_rows(self._kernels.normalise, record)
        return out

    def _quantise(self, x: Rows, quant: Quant, twice: bool) -> tuple[Rows, int, int]:
        """The records, their bytes for each row, and the address of the second set, if any."""
        row_bytes = x.width // RUN * RUN_BYTES
        out = self._tape.rows(1 + twice, x.count * row_bytes // 4)
        remainders = out.address + out.stride if twice else 0
        record = Quantise(
            x.count, x.width, x.address, x.stride, out.address, remainders, quant.zero, quant.group
        )
        self._add_by_rows(self._kernels.quantise, record)
        return out, row_bytes, remainders

    def _write(self, x: Rows, queries: int, layout: Layout, layer: int, spec: Attention) -> None:
        record = Write(
            rows=x.count,
            x=x.address,
            x_stride=x.stride,
            heads=queries,
            key_heads=spec.heads.keys,
            dim=spec.heads.dim,
            places=layout.places,
            layer_offset=layer * layout.shape.page.layer_bytes,
            head_bytes=layout.shape.page.head_bytes,
            query_gain=spec.query_norm.gain.address if spec.query_norm else 0,
            key_gain=spec.key_norm.gain.address if spec.key_norm else 0,
            epsilon=float(spec.key_norm.epsilon if spec.key_norm else 0),
            turns=layout.turns,
            pairs=layout.shape.pairs,
        )
        self._add_by_rows(self._kernels.write, record)

    def _read(self, x: Rows, layout: Layout, layer: int, spec: Attention) -> Rows:
        heads, bias = spec.heads, spec.distance_bias
        out = self._tape.rows(x.count, heads.queries * heads.dim)
        scratch_rows = layout.shape.block_rows * heads.queries // heads.keys
        scratch = self._tape.rows(
            self._threads * scratch_rows,
            2 * round_up(heads.dim, PADDING) + LANES + layout.shape.longest,
        )
        record = Attend(
            x=x.address,
            x_stride=x.stride,
            out=out.address,
            out_stride=out.stride,
            heads=heads.queries,
            key_heads=heads.keys,
            dim=heads.dim,
            blocks=layout.blocks,
            layer_offset=layer * layout.shape.page.layer_bytes,
            head_bytes=layout.shape.page.head_bytes,
            scale=float(spec.scale),
            causal=spec.causal,
            window=spec.window or 0,
            distance_bias=bias.address if bias else 0,
            reach=bias.shape[1] // 2 if bias else 0,
            scratch=scratch.address,
            scratch_rows=scratch_rows,
            scratch_stride=scratch.stride,
        )
        self._tape.add(self._kernels.attend, layout.shape.blocks * heads.keys, record)
        return out

    def _add_by_rows(self, kernel: int, record: Normalise | Activate | Quantise | Write) -> None:
        self._tape.add(kernel, min(record.rows, self._threads), record)
