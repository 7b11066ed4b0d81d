"""Matrix products. A task takes a run of panels, which it reads from memory in one stream."""

from backends.cpu.arguments import ROW_BLOCK, LinearArgs
from backends.cpu.kernels.emit import Intrinsic, Kernel
from backends.cpu.kernels.memory import inline, reader
from backends.cpu.kernels.shares import tapered_range, task_range
from backends.cpu.kernels.vectors import load, store
from backends.cpu.target import LANES, Target

read_linear = reader(LinearArgs)


def linear_kernel(target: Target, tile: Intrinsic) -> Kernel:
    width = target.panel
    prefetch_bytes = target.prefetch_bytes

    def linear(record: int, task: int, tasks: int, thread: int) -> None:
        args = read_linear(record)
        first, end = tapered_range(args.panels, task % args.runs, args.runs)
        blocks = -(-args.rows // ROW_BLOCK)
        first_block, end_block = task_range(blocks, task // args.runs, tasks // args.runs)
        for row in range(first_block * ROW_BLOCK, end_block * ROW_BLOCK, ROW_BLOCK):
            rows = min(ROW_BLOCK, args.rows - row)
            for index in range(first, end):
                panel = args.weights + index * args.panel_bytes
                column = 4 * width * index
                x = args.x
                out = args.out + row * args.out_stride + column
                addend = args.residual + row * args.residual_stride + column if args.residual else 0
                addend_stride = args.residual_stride
                ahead = panel + prefetch_bytes
                # A second pass adds the product of what rounding the activations left over.
                for _ in range(2 if args.remainders else 1):
                    tile(
                        rows, x + row * args.x_stride, args.x_stride, panel, args.depth,
                        ahead, addend, addend_stride, out, args.out_stride,
                    )  # fmt: skip
                    x = args.remainders
                    ahead += args.panel_bytes  # this panel is at hand by now
                    addend = out
                    addend_stride = args.out_stride
                if args.bias:
                    add_bias(args.bias + column, width, rows, out, args.out_stride)

    return linear


@inline
def add_bias(bias: int, width: int, rows: int, out: int, out_stride: int) -> None:
    for row in range(rows):
        at = out + row * out_stride
        for i in range(0, width, LANES):
            store(at, i, load(at, i) + load(bias, i))
