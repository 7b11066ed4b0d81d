"""The floating-point product of many rows. It gives the same bits as `linear`.

A task takes a block of rows and a run of panels, and goes through the depth in slices, so that
a slice of x and one of the weights stay in the second-level cache. 16-bit weights are widened
once for the whole block, not once for each tile.
"""

from llvmlite import ir
from numba import types

from backends.cpu.arguments import DEPTH_SLICE, WIDE_TILE_ROWS, BlockedLinearArgs
from backends.cpu.kernels.emit import Emitter, Intrinsic, Kernel, instruction
from backends.cpu.kernels.float_tile import load_weights
from backends.cpu.kernels.memory import inline, prefetch, reader
from backends.cpu.kernels.shares import task_range
from backends.cpu.kernels.vectors import load, store
from backends.cpu.kernels.wide_tile import Tile, wide_tile
from backends.cpu.target import LANES, Target

read_args = reader(BlockedLinearArgs)


def widener(target: Target, stored_as: str) -> Intrinsic:
    """A function `(source, out)` that copies a panel's weights at one depth as float32."""

    @instruction(types.void, types.int64, types.int64)
    def widen(builder: Emitter, source: ir.Value, out: ir.Value) -> None:
        for half, weights in enumerate(load_weights(builder, target, stored_as, source)):
            builder.write(weights, out, 2 * target.panel * half)

    return widen


def blocked_linear_kernel(target: Target) -> Kernel:
    panel = target.panel
    span = target.wide_tile_panels
    multiply = wide_tile(target, range(panel, span * panel + 1, panel), streamed=True)
    widen_float16 = widener(target, "float16")
    widen_bfloat16 = widener(target, "bfloat16")

    def blocked_linear(record: int, task: int, tasks: int, thread: int) -> None:
        args = read_args(record)
        tiles = -(-args.rows // WIDE_TILE_ROWS)
        first_tile, end_tile = task_range(tiles, task // args.runs, tasks // args.runs)
        first_span, end_span = task_range(-(-args.panels // span), task % args.runs, args.runs)
        step_bytes = args.panel_bytes // args.depth  # a panel's weights at one depth
        scratch = args.scratch + thread * args.scratch_stride
        slices = -(-args.depth // DEPTH_SLICE)

        for depth_slice in range(slices):
            start, end = task_range(args.depth, depth_slice, slices)
            depth = end - start
            for first_panel in range(first_span * span, end_span * span, span):
                panels = min(span, args.panels - first_panel)
                stored = args.weights + first_panel * args.panel_bytes + start * step_bytes
                weights = stored
                panel_stride = args.panel_bytes
                if step_bytes < 4 * panel:
                    weights = scratch
                    panel_stride = 4 * panel * depth
                    for index in range(panels):
                        for i in range(depth):
                            source = stored + index * args.panel_bytes + i * step_bytes
                            wide = scratch + index * panel_stride + 4 * panel * i
                            if args.is_bfloat16:
                                widen_bfloat16(source, wide)
                            else:
                                widen_float16(source, wide)

                # The tiles share out the fetching of the next weights.
                ahead = stored + span * args.panel_bytes
                if first_panel + span >= end_span * span:
                    ahead = args.weights + first_span * span * args.panel_bytes + end * step_bytes
                ahead_step = -(-step_bytes // (end_tile - first_tile))

                column = 4 * panel * first_panel
                columns = panels * panel
                for index in range(first_tile, end_tile):
                    row = index * WIDE_TILE_ROWS
                    rows = min(WIDE_TILE_ROWS, args.rows - row)
                    out = args.out + row * args.out_stride + column
                    residual = args.residual + row * args.residual_stride + column
                    adds_residual = args.residual != 0 and end == args.depth
                    fetch_tile(out + rows * args.out_stride, args.out_stride, columns)
                    if adds_residual:
                        fetch_tile(residual, args.residual_stride, columns)
                    tile = Tile(
                        rows=rows,
                        columns=columns,
                        depth=depth,
                        x=args.x + row * args.x_stride + 4 * start,
                        x_stride=args.x_stride,
                        x_step=4,
                        weights=weights,
                        weights_step=4 * panel,
                        panel_stride=panel_stride,
                        out=out,
                        out_stride=args.out_stride,
                        resumes=start,
                        ahead=ahead + (index - first_tile) * depth * ahead_step,
                        ahead_stride=args.panel_bytes,
                        ahead_step=ahead_step,
                    )
                    multiply(tile)
                    if adds_residual:
                        add_to(tile, residual, args.residual_stride)
                    if args.bias and end == args.depth:
                        add_to(tile, args.bias + column, 0)

    return blocked_linear


@inline
def fetch_tile(address: int, stride: int, columns: int) -> None:
    for row in range(WIDE_TILE_ROWS):
        for i in range(0, columns, LANES):
            prefetch(address + row * stride + 4 * i)


@inline
def add_to(tile: Tile, addend: int, stride: int) -> None:
    for row in range(tile.rows):
        out = tile.out + row * tile.out_stride
        for i in range(0, tile.columns, LANES):
            store(out, i, load(out, i) + load(addend + row * stride, i))
