"""The ops of one forward pass. Each records kernel calls on a tape, which runs when it must."""

from collections.abc import Sequence
from dataclasses import dataclass

from backends import sampling
from backends.architectures.ops import Activation, Attention, Norm, Segment
from backends.checkpoint.quants import Quant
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
from backends.cpu.buffers import PADDING, Arena, Rows
from backends.cpu.layout import Layout
from backends.cpu.matrix import Matrix
from backends.cpu.target import LANES, PAGE, round_up
from backends.cpu.team import Tape, Team
from backends.protocol import Choice, Pick

TASKS_PER_THREAD = 4  # so that the others can cover for a thread that loses its core


@dataclass(frozen=True)
class Kernels:
    normalise: int
    activate: int
    quantise: int
    write: int
    attend: int


class CpuStep:
    def __init__(self, kernels: Kernels, team: Team) -> None:
        self._kernels = kernels
        self._team = team
        self._most_tasks = TASKS_PER_THREAD * team.threads
        self._tape = Tape()
        self._arena = Arena()
        self._layouts: list[Layout] = []  # the tape points into them
        self._choices: list[Choice] = []

    def embed(self, table: Matrix, tokens: Sequence[int]) -> Rows:
        return self._arena.rows_of(table.parts[0].panels.rows(tokens))

    def lay_out(self, segments: Sequence[Segment]) -> Layout:
        self._layouts.append(Layout(segments))
        return self._layouts[-1]

    def linear(
        self, x: Rows, matrix: Matrix, *, norm: Norm | None = None, residual: Rows | None = None
    ) -> Rows:
        if norm:
            x = self._normalise(x, norm)
        out = self._arena.rows(x.count, matrix.outputs)
        for part in matrix.parts:
            source, stride = self._quantise(x, part.quant) if part.quant else (x, x.stride)
            record = Linear(
                rows=x.count,
                depth=x.width,
                x=source.address,
                x_stride=stride,
                out=out.address + part.column,
                out_stride=out.stride,
                weights=part.address,
                panels=part.count,
                panel_bytes=part.panel_bytes,
                bias=matrix.bias.address + part.column if matrix.bias else 0,
                residual=residual.address + part.column if residual else 0,
                residual_stride=residual.stride if residual else 0,
            )
            self._tape.add(part.kernel, min(part.count, self._most_tasks), record)
        return out

    def activate(self, x: Rows, activation: Activation, *, gated: bool) -> Rows:
        out = self._arena.rows(x.count, x.width // 2 if gated else x.width)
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

    def take(self, x: Rows, rows: Sequence[int]) -> Rows:
        if list(rows) == list(range(x.count)):
            return x
        self._team.run(self._tape)
        return self._arena.rows_of(x.array[list(rows)])

    def choose(self, logits: Rows, picks: Sequence[Pick]) -> None:
        self._team.run(self._tape)
        self._choices += map(sampling.choose, logits.array, picks)

    def finish(self) -> list[Choice]:
        self._team.run(self._tape)
        return self._choices

    def _normalise(self, x: Rows, norm: Norm) -> Rows:
        out = self._arena.rows(x.count, x.width)
        gain, epsilon = norm.gain.address, norm.epsilon
        record = Normalise(
            x.count, x.width, x.address, x.stride, out.address, out.stride, gain, epsilon
        )
        self._add_by_rows(self._kernels.normalise, record)
        return out

    def _quantise(self, x: Rows, quant: Quant) -> tuple[Rows, int]:
        row_bytes = x.width // RUN * RUN_BYTES
        out = self._arena.rows(1, x.count * row_bytes // 4)
        record = Quantise(
            x.count, x.width, x.address, x.stride, out.address, quant.zero, quant.group
        )
        self._add_by_rows(self._kernels.quantise, record)
        return out, row_bytes

    def _write(self, x: Rows, queries: int, layout: Layout, layer: int, spec: Attention) -> None:
        record = Write(
            rows=x.count,
            x=x.address,
            x_stride=x.stride,
            heads=queries,
            key_heads=spec.heads.keys,
            dim=spec.heads.dim,
            places=layout.places,
            layer_offset=layer * layout.shape.layer_bytes,
            head_bytes=layout.shape.head_bytes,
            query_gain=spec.query_norm.gain.address if spec.query_norm else 0,
            key_gain=spec.key_norm.gain.address if spec.key_norm else 0,
            epsilon=spec.key_norm.epsilon if spec.key_norm else 0.0,
            turns=layout.turns,
            pairs=layout.pairs,
        )
        self._add_by_rows(self._kernels.write, record)

    def _read(self, x: Rows, layout: Layout, layer: int, spec: Attention) -> Rows:
        heads, bias = spec.heads, spec.distance_bias
        out = self._arena.rows(x.count, heads.queries * heads.dim)
        scratch_rows = layout.block_rows * heads.queries // heads.keys
        scratch = self._arena.rows(
            self._team.threads * scratch_rows,
            2 * round_up(heads.dim, PADDING) + LANES + round_up(layout.longest, PAGE),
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
            layer_offset=layer * layout.shape.layer_bytes,
            head_bytes=layout.shape.head_bytes,
            scale=spec.scale,
            causal=spec.causal,
            window=spec.window or 0,
            distance_bias=bias.address if bias else 0,
            reach=bias.shape[1] // 2 if bias else 0,
            scratch=scratch.address,
            scratch_rows=scratch_rows,
            scratch_stride=scratch.stride,
        )
        self._tape.add(self._kernels.attend, layout.block_count * heads.keys, record)
        return out

    def _add_by_rows(self, kernel: int, record: Normalise | Activate | Quantise | Write) -> None:
        self._tape.add(kernel, min(record.rows, self._team.threads), record)
