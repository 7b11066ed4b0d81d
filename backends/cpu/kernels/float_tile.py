"""The inner loop of every floating-point product: rows of x times one panel of weights.

A panel is [depth, target.panel]. Each output is one chain of multiply-adds along the depth, so
it does not matter how many rows share a pass.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from backends.cpu.kernels.emit import F32, I32, I64, Emitter, filled, instruction
from backends.cpu.target import Target

ITEM_BYTES = {"float32": 4, "float16": 2, "bfloat16": 2}


def float_tile(target: Target, stored_as: str) -> Any:
    """A function that sets `out = x @ panel + addend`, and prefetches a panel from `ahead`."""
    lanes = target.panel // 2
    floats = ir.VectorType(F32, lanes)
    line = target.panel * ITEM_BYTES[stored_as]

    def weights(e: Emitter, address: ir.Value) -> list[ir.Value]:
        if stored_as == "float32":
            return [e.read(floats, address, half * line // 2) for half in (0, 1)]
        if stored_as == "float16":
            native = target.converts_float16
            return [e.read_halves(lanes, address, half * line // 2, native) for half in (0, 1)]
        # A word holds a column from each half, so a shift and a mask widen them all.
        words = e.read(ir.VectorType(I32, lanes), address)
        low, high = e.shl(words, filled(words.type, 16)), e.and_(words, filled(words.type, -65536))
        return [e.bitcast(low, floats), e.bitcast(high, floats)]

    def products(e: Emitter, rows: list[ir.Value], panel: Any, depth: Any, ahead: Any) -> Any:
        sums = [[cgutils.alloca_once_value(e, filled(floats, 0)) for _ in (0, 1)] for _ in rows]
        with cgutils.for_range(e, depth) as loop:
            e.prefetch(e.offset(ahead, loop.index, line), line)
            columns = weights(e, e.offset(panel, loop.index, line))
            for row, row_sums in zip(rows, sums, strict=True):
                x = e.splat(e.read(F32, e.offset(row, loop.index, 4)), lanes)
                for w, held in zip(columns, row_sums, strict=True):
                    e.store(e.multiply_add(x, w, e.load(held), target.fuses_multiply_add), held)
        return [[e.load(held) for held in row_sums] for row_sums in sums]

    @instruction(types.void, *[types.int64] * 10)
    def tile(e: Emitter, *arguments: ir.Value) -> None:
        rows, x, x_stride, panel, depth, ahead, *destination = arguments

        def emit_rows(first: ir.Value, count: int) -> None:
            indices = [e.offset(first, row) for row in range(count)]
            starts = [e.offset(x, index, x_stride) for index in indices]
            for index, sums in zip(indices, products(e, starts, panel, depth, ahead), strict=True):
                e.write_sums(sums, index, *destination)

        most = I64(target.tile_rows)
        with cgutils.for_range(e, e.udiv(rows, most)) as loop:
            emit_rows(e.mul(loop.index, most), target.tile_rows)
        left = e.urem(rows, most)
        for count in range(1, target.tile_rows):
            with e.if_then(e.icmp_signed("==", left, I64(count))):
                emit_rows(e.sub(rows, left), count)

    return tile
