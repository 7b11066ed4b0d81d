"""The inner loop of every floating-point product: rows of x times one panel of weights.

A panel is [depth, target.panel]. Each output is one chain of multiply-adds along the depth, so
it does not matter how many rows share a pass.
"""

from collections.abc import Callable
from typing import NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils

from backends.cpu.kernels.emit import F32, I32, I64, Emitter, Intrinsic, filled, instruction
from backends.cpu.target import Target

ITEM_BYTES = {"float32": 4, "float16": 2, "bfloat16": 2}


def load_weights(
    builder: Emitter, target: Target, stored_as: str, address: ir.Value
) -> list[ir.Value]:
    """The two halves of a panel's weights at one depth, as float32."""
    lanes = target.panel // 2
    floats = ir.VectorType(F32, lanes)
    offsets = (0, lanes * ITEM_BYTES[stored_as])
    if stored_as == "float32":
        return [builder.read(floats, address, offset) for offset in offsets]
    if stored_as == "float16":
        native = target.converts_float16
        return [builder.read_halves(lanes, address, offset, native) for offset in offsets]
    # A word holds a column from each half, so a shift and a mask widen them all.
    words = builder.read(ir.VectorType(I32, lanes), address)
    low = builder.shl(words, filled(words.type, 16))
    high = builder.and_(words, filled(words.type, -65536))
    return [builder.bitcast(low, floats), builder.bitcast(high, floats)]


class PanelReader(NamedTuple):
    step_bytes: int  # of a panel's weights at one depth
    # From a panel's address and a depth to the two halves of its weights there, as float32.
    read: Callable[[Emitter, ir.Value, ir.Value], list[ir.Value]]


def float_reader(target: Target, stored_as: str) -> PanelReader:
    step_bytes = target.panel * ITEM_BYTES[stored_as]

    def read(builder: Emitter, panel: ir.Value, depth: ir.Value) -> list[ir.Value]:
        return load_weights(builder, target, stored_as, builder.offset(panel, depth, step_bytes))

    return PanelReader(step_bytes, read)


def float_tile(target: Target, reader: PanelReader) -> Intrinsic:
    """A function that sets `out = x @ panel + addend`, and prefetches a panel from `ahead`.

    It takes rows, x, x_stride, panel, depth, ahead, addend, addend_stride, out and out_stride.
    """
    lanes = target.panel // 2
    floats = ir.VectorType(F32, lanes)
    step_bytes = reader.step_bytes

    def products(
        builder: Emitter,
        rows: list[ir.Value],
        panel: ir.Value,
        depth: ir.Value,
        ahead: ir.Value,
        pace: ir.Value,
    ) -> list[list[ir.Value]]:
        sums = [
            [cgutils.alloca_once_value(builder, filled(floats, 0)) for _ in (0, 1)] for _ in rows
        ]
        with cgutils.for_range(builder, depth) as loop:
            builder.prefetch(builder.offset(ahead, loop.index, pace), step_bytes)
            columns = reader.read(builder, panel, loop.index)
            for row, row_sums in zip(rows, sums, strict=True):
                x = builder.splat(builder.read(F32, builder.offset(row, loop.index, 4)), lanes)
                for w, accumulator in zip(columns, row_sums, strict=True):
                    total = builder.multiply_add(
                        x, w, builder.load(accumulator), target.fuses_multiply_add
                    )
                    builder.store(total, accumulator)
        return [[builder.load(accumulator) for accumulator in row_sums] for row_sums in sums]

    def prefetched(
        builder: Emitter, first: ir.Value, rows: ir.Value, depth: ir.Value, ahead: ir.Value
    ) -> tuple[ir.Value, ir.Value]:
        """Where the pass that begins at row `first` prefetches, and how many bytes at each depth.

        Only the first pass over a panel waits for memory, so the others share out the next panel.
        """
        index = builder.udiv(first, I64(target.tile_rows))
        later_passes = builder.udiv(builder.sub(rows, I64(1)), I64(target.tile_rows))
        is_first = builder.icmp_signed("==", index, I64(0))
        share = builder.udiv(I64(step_bytes), builder.select(is_first, I64(1), later_passes))
        passed = builder.offset(I64(step_bytes), builder.sub(index, I64(1)), share)
        return builder.offset(ahead, depth, passed), share

    @instruction(types.void, *[types.int64] * 10)
    def tile(builder: Emitter, *arguments: ir.Value) -> None:
        rows, x, x_stride, panel, depth, ahead, *destination = arguments

        def emit_rows(first: ir.Value, count: int) -> None:
            indices = [builder.offset(first, row) for row in range(count)]
            starts = [builder.offset(x, index, x_stride) for index in indices]
            prefetch = prefetched(builder, first, rows, depth, ahead)
            sums = products(builder, starts, panel, depth, *prefetch)
            for index, row_sums in zip(indices, sums, strict=True):
                builder.write_sums(row_sums, index, *destination)

        tile_rows = I64(target.tile_rows)
        with cgutils.for_range(builder, builder.udiv(rows, tile_rows)) as loop:
            emit_rows(builder.mul(loop.index, tile_rows), target.tile_rows)
        leftover = builder.urem(rows, tile_rows)
        for count in range(1, target.tile_rows):
            with builder.if_then(builder.icmp_signed("==", leftover, I64(count))):
                emit_rows(builder.sub(rows, leftover), count)

    return tile
