"""The inner loop of float32 products with many rows, which wait for arithmetic and not for memory.

With AVX-512 it spans two panels, so it loads less for each multiply-add than `float_tile` does.
Each output is the same chain of multiply-adds as there, and so has the same bits.
"""

from collections.abc import Sequence
from typing import NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils

from backends.cpu.arguments import WIDE_TILE_ROWS
from backends.cpu.kernels.emit import F32, I8, I64, Emitter, Intrinsic, filled, instruction
from backends.cpu.target import Target

UNROLL = 4
NEAR_STEPS = 8  # how far ahead a streamed tile fetches weights into the first-level cache


class Tile(NamedTuple):
    """out = x @ weights. Strides and steps are in bytes."""

    rows: int  # WIDE_TILE_ROWS at most
    columns: int
    depth: int
    x: int
    x_stride: int  # to the next row
    x_step: int  # to the next depth
    weights: int
    weights_step: int
    panel_stride: int  # to the next panel of weights
    out: int
    out_stride: int
    resumes: int  # the sums start from what `out` holds
    # A streamed tile fetches later weights into the second-level cache, from two panels.
    ahead: int
    ahead_stride: int
    ahead_step: int


def wide_tile(target: Target, widths: Sequence[int], *, streamed: bool) -> Intrinsic:
    """A function of a Tile, whose `columns` must be one of `widths`."""

    @instruction(types.void, types.NamedUniTuple(types.int64, len(Tile._fields), Tile))
    def multiply(builder: Emitter, packed: ir.Value) -> None:
        tile = Tile(*cgutils.unpack_tuple(builder, packed))
        emit_tile(builder, target, tile, widths, streamed)

    return multiply


def emit_tile(
    builder: Emitter, target: Target, tile: Tile, widths: Sequence[int], streamed: bool
) -> None:
    for columns in widths:
        with builder.if_then(builder.icmp_signed("==", tile.columns, I64(columns))):
            for rows in range(1, WIDE_TILE_ROWS + 1):
                with builder.if_then(builder.icmp_signed("==", tile.rows, I64(rows))):
                    fast = rows == WIDE_TILE_ROWS and columns == max(widths)
                    _Sums(builder, target, tile, rows, columns).emit(fast, streamed)


class _Sums:
    """The registers of a tile of one shape."""

    def __init__(self, builder: Emitter, target: Target, tile: Tile, rows: int, columns: int):
        self.builder = builder
        self.target = target
        self.tile = tile
        self.lanes = target.panel // 2
        self.floats = ir.VectorType(F32, self.lanes)
        self.columns = range(0, columns, self.lanes)
        self.sums = [
            [cgutils.alloca_once_value(builder, filled(self.floats, 0)) for _ in self.columns]
            for _ in range(rows)
        ]
        # With a pointer of its own, LLVM does not derive each row from the last at every step.
        starts = [builder.offset(tile.x, row, tile.x_stride) for row in range(rows)]
        self.cursors = [
            cgutils.alloca_once_value(builder, builder.inttoptr(start, I8.as_pointer()))
            for start in starts
        ]

    def emit(self, unrolled: bool, streamed: bool) -> None:
        builder = self.builder
        tile = self.tile
        with builder.if_then(builder.icmp_signed("!=", tile.resumes, I64(0))):
            for accumulator, address in self._places():
                builder.store(builder.read(self.floats, address), accumulator)

        done = I64(0)
        if unrolled:
            rounds = builder.udiv(tile.depth, I64(UNROLL))
            done = builder.mul(rounds, I64(UNROLL))
            with cgutils.for_range(builder, rounds) as loop:
                first = builder.mul(loop.index, I64(UNROLL))
                if streamed:
                    self._fetch_ahead(loop.index)
                for step in range(UNROLL):
                    self._step(builder.offset(first, step), streamed)
        with cgutils.for_range(builder, tile.depth, start=done) as loop:
            self._step(loop.index, streamed=False)

        for accumulator, address in self._places():
            builder.write(builder.load(accumulator), address)

    def _places(self) -> list[tuple[ir.Value, ir.Value]]:
        """Each accumulator, and its address in `out`."""
        offset = self.builder.offset
        return [
            (accumulator, offset(offset(self.tile.out, row, self.tile.out_stride), 4 * column))
            for row, accumulators in enumerate(self.sums)
            for column, accumulator in zip(self.columns, accumulators, strict=True)
        ]

    def _fetch_ahead(self, round_index: ir.Value) -> None:
        builder = self.builder
        ahead = builder.offset(
            self.tile.ahead, round_index, builder.mul(self.tile.ahead_step, I64(UNROLL))
        )
        for panel in range(len(self.columns) // 2):
            builder.prefetch(builder.offset(ahead, panel, self.tile.ahead_stride), 1, level=2)

    def _step(self, depth: ir.Value, streamed: bool) -> None:
        builder = self.builder
        tile = self.tile
        weights = []
        for column in self.columns:
            panel, within = divmod(column, self.target.panel)
            address = builder.offset(tile.weights, panel, tile.panel_stride)
            address = builder.offset(address, depth, tile.weights_step)
            weights.append(builder.read(self.floats, address, 4 * within))
            if streamed and 4 * within % 64 == 0:
                near = builder.offset(address, NEAR_STEPS, tile.weights_step)
                builder.prefetch(builder.offset(near, 4 * within), 1)
        fused = self.target.fuses_multiply_add
        for cursor, accumulators in zip(self.cursors, self.sums, strict=True):
            pointer = builder.load(cursor)
            builder.store(builder.gep(pointer, [tile.x_step]), cursor)
            value = builder.load(builder.bitcast(pointer, F32.as_pointer()), align=1)
            x = builder.splat(value, self.lanes)
            for weight, accumulator in zip(weights, accumulators, strict=True):
                total = builder.multiply_add(x, weight, builder.load(accumulator), fused)
                builder.store(total, accumulator)
