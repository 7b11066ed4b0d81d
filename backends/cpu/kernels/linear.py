"""Matrix products. A task takes a run of panels, which it reads from memory in one stream."""

from typing import Any

from backends.cpu.arguments import ROW_BLOCK, Linear
from backends.cpu.kernels.memory import inline, reader, share
from backends.cpu.kernels.vectors import load, store
from backends.cpu.target import LANES, Target

PREFETCH_BYTES = 4096

read_linear = reader(Linear)


def linear_kernel(target: Target, tile: Any) -> Any:
    width = target.panel

    def linear(record: int, task: int, tasks: int, thread: int) -> None:
        a = read_linear(record)
        first, end = share(a.panels, task, tasks)
        for row in range(0, a.rows, ROW_BLOCK):
            rows = min(ROW_BLOCK, a.rows - row)
            for index in range(first, end):
                panel, column = a.weights + index * a.panel_bytes, 4 * width * index
                x, out = a.x, a.out + row * a.out_stride + column
                addend = a.residual + row * a.residual_stride + column if a.residual else 0
                addend_stride = a.residual_stride
                for _ in range(2 if a.remainders else 1):
                    tile(
                        rows, x + row * a.x_stride, a.x_stride, panel, a.depth,
                        panel + PREFETCH_BYTES, addend, addend_stride, out, a.out_stride,
                    )  # fmt: skip
                    x, addend, addend_stride = a.remainders, out, a.out_stride
                if a.bias:
                    add_bias(a.bias + column, width, rows, out, a.out_stride)

    return linear


@inline
def add_bias(bias: int, width: int, rows: int, out: int, out_stride: int) -> None:
    for row in range(rows):
        at = out + row * out_stride
        for i in range(0, width, LANES):
            store(at, i, load(at, i) + load(bias, i))
