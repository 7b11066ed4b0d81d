"""The inner loop of every quantised product: a block of rows times one panel.

Each run of 32 weights is unpacked into registers once, and all rows pass by it. The integer sums
are exact, and each output adds its runs in order, so the rows cannot affect one another.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce

from llvmlite import ir
from numba import types
from numba.core import cgutils

from backends.checkpoint.quantisation.formats import EXPONENT_BIAS, Quant
from backends.cpu.arguments import QUANT_GROUP, QUANT_GROUP_BYTES, ROW_BLOCK
from backends.cpu.kernels.byte_lookup import look_up
from backends.cpu.kernels.byte_products import DotProducts, wants_signed_codes
from backends.cpu.kernels.emit import F32, I8, I32, I64, Emitter, Intrinsic, filled, instruction
from backends.cpu.kernels.quantise import CORRECTIONS_AT, SCALES_AT
from backends.cpu.quant_layout import QUADS, bit_fields, block_type
from backends.cpu.target import Target

FLOAT32_BIAS = 127
FEW_ROWS = 2  # each count up to this has code of its own; for more, that gains nothing

Pair = list[ir.Value]  # the two halves of a panel's columns


@dataclass(frozen=True)
class _UnpackedRun:
    quads: list[Pair]
    scales: list[Pair]  # for each group
    offsets: list[Pair]  # likewise, or empty


class _Tile:
    def __init__(self, builder: Emitter, target: Target, quant: Quant) -> None:
        self.builder = builder
        self.target = target
        self.quant = quant
        self.lanes = target.panel // 2
        self.floats = ir.VectorType(F32, self.lanes)
        self.words = ir.VectorType(I32, self.lanes)
        self.bytes = ir.VectorType(I8, self.lanes)
        layout = block_type(quant, target.panel)
        self.block_bytes = layout.itemsize
        self.field_offsets = {name: field[1] for name, field in (layout.fields or {}).items()}
        self.signed = wants_signed_codes(target, quant)
        self.sums = cgutils.alloca_once(builder, self.floats, size=2 * ROW_BLOCK)  # [rows, panel]

    def emit(
        self,
        rows: ir.Value,
        x: ir.Value,
        panel: ir.Value,
        depth: ir.Value,
        ahead: ir.Value,
        destination: Sequence[ir.Value],
    ) -> None:
        builder = self.builder
        for count in range(1, FEW_ROWS + 1):
            with builder.if_then(builder.icmp_signed("==", rows, I64(count))):
                self._emit_few_rows(count, x, panel, depth, ahead, destination)
        with builder.if_then(builder.icmp_signed(">", rows, I64(FEW_ROWS))):
            self._emit_many_rows(rows, x, panel, depth, ahead, destination)

    def _emit_few_rows(
        self,
        rows: int,
        x: ir.Value,
        panel: ir.Value,
        depth: ir.Value,
        ahead: ir.Value,
        destination: Sequence[ir.Value],
    ) -> None:
        """With no loop over rows, neither the unpacked weights nor the sums leave the registers."""
        builder = self.builder
        zeros = filled(self.floats, 0)
        sums = [[cgutils.alloca_once_value(builder, zeros) for _ in (0, 1)] for _ in range(rows)]
        with self._each_run(panel, depth, ahead) as (index, run):
            first = builder.offset(x, index, rows * QUANT_GROUP_BYTES)
            records = [builder.offset(first, row, QUANT_GROUP_BYTES) for row in range(rows)]
            self._add_run(run, records, sums)
        for row, row_sums in enumerate(sums):
            builder.write_sums([builder.load(half) for half in row_sums], I64(row), *destination)

    def _emit_many_rows(
        self,
        rows: ir.Value,
        x: ir.Value,
        panel: ir.Value,
        depth: ir.Value,
        ahead: ir.Value,
        destination: Sequence[ir.Value],
    ) -> None:
        builder = self.builder
        with cgutils.for_range(builder, rows) as row:
            for half in self._sums_of(row.index):
                builder.store(filled(self.floats, 0), half)

        with self._each_run(panel, depth, ahead) as (index, run):
            self._fetch_destination(index, rows, depth, destination)
            records = builder.offset(x, builder.mul(index, rows), QUANT_GROUP_BYTES)
            self._all_rows(run, rows, records)

        with cgutils.for_range(builder, rows) as row:
            sums = [builder.load(half) for half in self._sums_of(row.index)]
            builder.write_sums(sums, row.index, *destination)

    @contextmanager
    def _each_run(
        self, panel: ir.Value, depth: ir.Value, ahead: ir.Value
    ) -> Iterator[tuple[ir.Value, _UnpackedRun]]:
        """The body of a loop along the depth. It gets the run's number and its weights."""
        builder = self.builder
        runs = self.quant.block // QUANT_GROUP
        run_bytes = self.block_bytes // runs
        with cgutils.for_range(builder, builder.udiv(depth, I64(self.quant.block))) as block:
            weights = builder.offset(panel, block.index, self.block_bytes)
            factors = {name: self._block_factor(weights, name) for name in self.quant.factor_types}
            with cgutils.for_range(builder, I64(runs)) as run:
                index = builder.offset(run.index, block.index, runs)
                builder.prefetch(builder.offset(ahead, index, run_bytes), run_bytes)
                yield index, self._unpack(weights, run.index, factors)

    def _fetch_destination(
        self, run: ir.Value, rows: ir.Value, depth: ir.Value, destination: Sequence[ir.Value]
    ) -> None:
        """Each run fetches a share of the rows, so that writing the sums does not wait for them."""
        builder = self.builder
        addend, addend_stride, out, out_stride = destination
        runs = builder.udiv(depth, I64(QUANT_GROUP))
        with cgutils.for_range_slice(builder, run, rows, runs) as (row, _):
            builder.prefetch(builder.offset(out, row, out_stride), 8 * self.lanes)
            with builder.if_then(builder.icmp_signed("!=", addend, I64(0))):
                builder.prefetch(builder.offset(addend, row, addend_stride), 8 * self.lanes)

    def _sums_of(self, row: ir.Value) -> Pair:
        builder = self.builder
        return [builder.gep(self.sums, [builder.offset(I64(half), row, 2)]) for half in (0, 1)]

    def _block_factor(self, block: ir.Value, name: str) -> Pair:
        """The block's scales or offsets."""
        at = self.field_offsets[name]
        if self.quant.exponent_scale:
            return [self._powers_of_two(block, at + self.lanes * half) for half in (0, 1)]
        native = self.target.converts_float16
        return [
            self.builder.read_halves(self.lanes, block, at + 2 * self.lanes * half, native)
            for half in (0, 1)
        ]

    def _powers_of_two(self, block: ir.Value, at: int) -> ir.Value:
        """The two smallest become zero, which spares the processor its slow subnormal numbers."""
        builder = self.builder
        exponents = builder.zext(builder.read(self.bytes, block, at), self.words)
        bias = filled(self.words, EXPONENT_BIAS - FLOAT32_BIAS)
        biased = builder.llvm(f"usub.sat.v{self.lanes}i32", self.words, exponents, bias)
        return builder.bitcast(builder.shl(biased, filled(self.words, 23)), self.floats)

    def _unpack(self, block: ir.Value, run: ir.Value, factors: dict[str, Pair]) -> _UnpackedRun:
        builder = self.builder
        groups = QUANT_GROUP // self.quant.group

        def group_factors(name: str) -> list[Pair]:
            if not self.quant.has_multipliers:
                return [factors[name]]
            indices = [builder.offset(I64(group), run, groups) for group in range(groups)]
            return [
                [
                    builder.fmul(factor, self._multipliers(block, name, index, half))
                    for half, factor in enumerate(factors[name])
                ]
                for index in indices
            ]

        words = builder.offset(block, run, self.quant.bits * 4 * self.target.panel)
        words = builder.offset(words, self.field_offsets["codes"])
        return _UnpackedRun(
            quads=[[self._quad(words, quad, half) for half in (0, 1)] for quad in range(QUADS)],
            scales=group_factors("scale"),
            offsets=group_factors("offset") if self.quant.has_offsets else [],
        )

    def _multipliers(self, block: ir.Value, factor: str, group: ir.Value, half: int) -> ir.Value:
        builder = self.builder
        paired = self.quant.paired_multipliers
        at = self.field_offsets["scale_multipliers" if paired else f"{factor}_multipliers"]
        start = builder.offset(block, group, self.target.panel)
        stored = builder.read(self.bytes, start, at + self.lanes * half)
        if not paired:
            return builder.sitofp(stored, self.floats)
        shift = filled(self.words, 0 if factor == "scale" else 4)
        shifted = builder.lshr(builder.zext(stored, self.words), shift)
        return builder.sitofp(builder.and_(shifted, filled(self.words, 15)), self.floats)

    def _quad(self, words: ir.Value, quad: int, half: int) -> ir.Value:
        builder = self.builder
        parts = []
        for field in bit_fields(self.quant, quad):
            word = builder.read(self.words, words, (2 * field.word + half) * 4 * self.lanes)
            shift = field.code_shift - field.word_shift
            if shift > 0:
                shifted = builder.shl(word, filled(self.words, shift))
            else:
                shifted = builder.lshr(word, filled(self.words, -shift))
            byte_mask = (2**field.bits - 1) << field.code_shift
            parts.append(builder.and_(shifted, filled(self.words, byte_mask * 0x01010101)))
        codes = reduce(builder.or_, parts)
        if self.quant.table:
            zero = 0 if self.signed else self.quant.zero
            table = [value + zero for value in self.quant.table]
            return look_up(builder, self.target, table, codes)
        if self.signed:  # flipping the top bit takes off the zero point of 128
            codes = builder.xor(codes, filled(self.words, 0x80808080))
        return codes

    def _all_rows(self, run: _UnpackedRun, rows: ir.Value, records: ir.Value) -> None:
        builder = self.builder

        def some_rows(first: ir.Value, count: int) -> None:
            indices = [builder.offset(first, row) for row in range(count)]
            row_records = [builder.offset(records, row, QUANT_GROUP_BYTES) for row in indices]
            self._add_run(run, row_records, [self._sums_of(row) for row in indices])

        # Several rows at once, since each of a row's products must wait for the one before it.
        together = self.target.tile_rows // 2
        with cgutils.for_range(builder, builder.udiv(rows, I64(together))) as loop:
            some_rows(builder.mul(loop.index, I64(together)), together)
        leftover = builder.urem(rows, I64(together))
        with cgutils.for_range(builder, rows, start=builder.sub(rows, leftover)) as loop:
            some_rows(loop.index, 1)

    def _add_run(self, run: _UnpackedRun, records: list[ir.Value], sums: list[Pair]) -> None:
        """Each row has a record of activations, and pointers to its sums."""
        builder = self.builder
        for group, weight_scales in enumerate(run.scales):
            dots = self._dot_products(run, group, records)
            for record, row_sums, row_dots in zip(records, sums, dots, strict=True):
                x_scale = self._broadcast(F32, record, SCALES_AT + 4 * group)
                values = [builder.sitofp(dot, self.floats) for dot in row_dots]
                scales = [builder.fmul(scale, x_scale) for scale in weight_scales]
                self._accumulate(row_sums, values, scales)
                if run.offsets:
                    negated_sum = self._broadcast(F32, record, CORRECTIONS_AT + 4 * group)
                    self._accumulate(row_sums, run.offsets[group], [negated_sum, negated_sum])

    def _dot_products(self, run: _UnpackedRun, group: int, records: list[ir.Value]) -> list[Pair]:
        """For each row, the integer products of its codes with those of one group."""
        dots = []
        for record in records:
            start = filled(self.words, 0)
            if self.quant.zero and not self.signed:  # the codes still include their zero point
                start = self._broadcast(I32, record, CORRECTIONS_AT + 4 * group)
            dots.append([DotProducts(self.builder, self.target, self.quant, start) for _ in (0, 1)])
        quads = self.quant.group // 4
        for quad in range(group * quads, (group + 1) * quads):
            for record, pair in zip(records, dots, strict=True):
                x = self._broadcast(I32, record, 4 * quad)
                for half, codes in zip(pair, run.quads[quad], strict=True):
                    half.add(codes, x)
        return [[half.total() for half in pair] for pair in dots]

    def _broadcast(self, kind: ir.Type, record: ir.Value, at: int) -> ir.Value:
        return self.builder.splat(self.builder.read(kind, record, at), self.lanes)

    def _accumulate(self, sums: Pair, values: Pair, factors: Pair) -> None:
        builder = self.builder
        fused = self.target.fuses_multiply_add
        for pointer, value, factor in zip(sums, values, factors, strict=True):
            total = builder.multiply_add(value, factor, builder.load(pointer), fused)
            builder.store(total, pointer)


def integer_tile(target: Target, quant: Quant) -> Intrinsic:
    """As `float_tile`, but x is what `quantise` made of at most ROW_BLOCK rows."""

    @instruction(types.void, *[types.int64] * 10)
    def tile(builder: Emitter, *arguments: ir.Value) -> None:
        rows, x, _, panel, depth, ahead, *destination = arguments
        _Tile(builder, target, quant).emit(rows, x, panel, depth, ahead, destination)

    return tile
