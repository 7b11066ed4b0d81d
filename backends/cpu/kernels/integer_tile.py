"""The inner loop of every quantised product: a block of rows times one panel.

Each run of 32 weights is unpacked into registers once, and all rows pass by it. The integer sums
are exact, and each output adds its runs in order, so the rows cannot affect one another.
"""

from dataclasses import dataclass
from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from backends.checkpoint.quantisation.formats import Quant
from backends.cpu.arguments import ROW_BLOCK, RUN, RUN_BYTES
from backends.cpu.kernels.byte_products import add_products, wants_signed_codes
from backends.cpu.kernels.emit import F32, I8, I32, I64, Emitter, filled, instruction
from backends.cpu.kernels.quantise import CORRECTIONS_AT, SCALE_AT, SUM_AT
from backends.cpu.quant_layout import QUADS, block_type, fields_of
from backends.cpu.target import Target

Pair = list[ir.Value]  # the two halves of a panel's columns


@dataclass(frozen=True)
class _Run:
    quads: list[Pair]
    scales: list[Pair]  # for each group
    offsets: Pair | None


class _Tile:
    def __init__(self, e: Emitter, target: Target, quant: Quant) -> None:
        self.e, self.target, self.quant = e, target, quant
        self.lanes = target.panel // 2
        self.floats, self.words = ir.VectorType(F32, self.lanes), ir.VectorType(I32, self.lanes)
        self.layout: Any = block_type(quant, target.panel)
        self.signed = wants_signed_codes(target, quant.bits)
        storage = cgutils.alloca_once(e, self.floats, size=2 * ROW_BLOCK)
        self.sums = e.ptrtoint(storage, I64)  # [rows, panel]

    def emit(self, rows: Any, x: Any, panel: Any, depth: Any, ahead: Any, destination: Any) -> None:
        e, runs, size = self.e, self.quant.block // RUN, self.layout.itemsize
        with cgutils.for_range(e, rows) as row:
            for half in (0, 1):
                e.write(filled(self.floats, 0), self._sums_of(row.index, half))
        with cgutils.for_range(e, e.udiv(depth, I64(self.quant.block))) as block:
            weights = e.offset(panel, block.index, size)
            bases = {name: self._base(weights, name) for name in ("scale", "offset")}
            with cgutils.for_range(e, I64(runs)) as run:
                index = e.offset(run.index, block.index, runs)
                e.prefetch(e.offset(ahead, index, size // runs), size // runs)
                records = e.offset(x, e.mul(index, rows), RUN_BYTES)
                self._all_rows(self._unpack(weights, run.index, bases), rows, records)
        with cgutils.for_range(e, rows) as row:
            sums = [e.read(self.floats, self._sums_of(row.index, half)) for half in (0, 1)]
            e.write_sums(sums, row.index, *destination)

    def _sums_of(self, row: Any, half: int) -> ir.Value:
        return self.e.offset(self.e.offset(self.sums, row, 8 * self.lanes), 4 * self.lanes * half)

    def _base(self, block: ir.Value, name: str) -> Pair | None:
        if name not in self.layout.names:
            return None
        at, native = self.layout.fields[name][1], self.target.converts_float16
        return [
            self.e.read_halves(self.lanes, block, at + 2 * self.lanes * h, native) for h in (0, 1)
        ]

    def _unpack(self, block: ir.Value, run: ir.Value, bases: dict[str, Any]) -> _Run:
        e, groups = self.e, RUN // self.quant.group

        def multiplied(name: str, group: int) -> Any:
            if not self.quant.has_multipliers:
                return bases[name]
            start = e.offset(block, e.offset(I64(group), run, groups), self.target.panel)
            at = self.layout.fields[f"{name}_multipliers"][1]
            small = [
                e.read(ir.VectorType(I8, self.lanes), start, at + self.lanes * h) for h in (0, 1)
            ]
            return [
                e.fmul(b, e.sitofp(m, self.floats)) for b, m in zip(bases[name], small, strict=True)
            ]

        words = e.offset(block, run, self.quant.bits * 4 * self.target.panel)
        words = e.offset(words, self.layout.fields["codes"][1])
        return _Run(
            quads=[[self._quad(words, quad, half) for half in (0, 1)] for quad in range(QUADS)],
            scales=[multiplied("scale", group) for group in range(groups)],
            offsets=multiplied("offset", 0) if self.quant.has_offsets else None,
        )

    def _quad(self, words: ir.Value, quad: int, half: int) -> ir.Value:
        e, parts = self.e, []
        for field in fields_of(self.quant, quad):
            word = e.read(self.words, words, (2 * field.word + half) * 4 * self.lanes)
            move = field.weight - field.shift
            moved = (e.shl if move > 0 else e.lshr)(word, filled(self.words, abs(move)))
            mask = (2**field.bits - 1 << field.weight) * 0x01010101
            parts.append(e.and_(moved, filled(self.words, mask)))
        codes = reduce(e.or_, parts)
        return e.xor(codes, filled(self.words, 0x80808080)) if self.signed else codes

    def _all_rows(self, run: _Run, rows: ir.Value, records: ir.Value) -> None:
        # Several rows at once, since each product must wait for the one before it.
        e, together = self.e, self.target.tile_rows // 2
        with cgutils.for_range(e, e.udiv(rows, I64(together))) as loop:
            first = e.mul(loop.index, I64(together))
            self._some_rows(run, [e.offset(first, row) for row in range(together)], records)
        left = e.urem(rows, I64(together))
        with cgutils.for_range(e, rows, start=e.sub(rows, left)) as loop:
            self._some_rows(run, [loop.index], records)

    def _some_rows(self, run: _Run, rows: list[ir.Value], records: ir.Value) -> None:
        e, fused = self.e, self.target.fuses_multiply_add
        starts = [e.offset(records, row, RUN_BYTES) for row in rows]

        def spread(kind: ir.Type, row: int, at: int) -> ir.Value:
            return e.splat(e.read(kind, starts[row], at), self.lanes)

        def add(row: int, values: Pair, factors: Pair) -> None:
            for half in (0, 1):
                at = self._sums_of(rows[row], half)
                e.write(
                    e.multiply_add(values[half], factors[half], e.read(self.floats, at), fused), at
                )

        quads = self.quant.group // 4
        for group, scales in enumerate(run.scales):
            dots = [[filled(self.words, 0)] * 2 for _ in rows]
            if self.quant.zero and not self.signed:
                dots = [
                    [spread(I32, row, CORRECTIONS_AT + 4 * group)] * 2 for row in range(len(rows))
                ]
            for quad in range(group * quads, (group + 1) * quads):
                for row, pair in enumerate(dots):
                    x = spread(I32, row, 4 * quad)
                    for half, codes in enumerate(run.quads[quad]):
                        pair[half] = add_products(e, self.target, pair[half], codes, x, self.signed)
            for row, pair in enumerate(dots):
                scale = spread(F32, row, SCALE_AT)
                add(
                    row,
                    [e.sitofp(dot, self.floats) for dot in pair],
                    [e.fmul(s, scale) for s in scales],
                )
                if run.offsets:
                    add(row, run.offsets, [spread(F32, row, SUM_AT)] * 2)


def integer_tile(target: Target, quant: Quant) -> Any:
    """As `float_tile`, but x is what `quantise` made of at most ROW_BLOCK rows."""

    @instruction(types.void, *[types.int64] * 10)
    def tile(e: Emitter, *arguments: ir.Value) -> None:
        rows, x, _, panel, depth, ahead, *destination = arguments
        _Tile(e, target, quant).emit(rows, x, panel, depth, ahead, destination)

    return tile
