"""Kernels that treat each row by itself."""

import math

from backends.cpu.arguments import ACTIVATIONS, ActivateArgs, AddArgs, RmsNormArgs, SoftcapArgs
from backends.cpu.kernels.memory import inline, reader, task_range
from backends.cpu.kernels.vectors import exp, load, mask_lanes, maximum, reduce_sum, splat, store
from backends.cpu.target import LANES

GELU_TANH = ACTIVATIONS.index("gelu_tanh")
RELU = ACTIVATIONS.index("relu")
GELU_SLOPE = 2 * math.sqrt(2 / math.pi)

read_normalise = reader(RmsNormArgs)
read_activate = reader(ActivateArgs)
read_add = reader(AddArgs)
read_softcap = reader(SoftcapArgs)


@inline
def inverse_rms(x: int, width: int, epsilon: float) -> float:
    squares = splat(0)
    for i in range(0, width, LANES):
        part = mask_lanes(load(x, i), 0, width - i, 0)
        squares = squares + part * part
    return 1 / math.sqrt(reduce_sum(squares) / width + epsilon)


def rms_norm(record: int, task: int, tasks: int, thread: int) -> None:
    a = read_normalise(record)
    first, end = task_range(a.rows, task, tasks)
    for row in range(first, end):
        x = a.x + row * a.x_stride
        out = a.out + row * a.out_stride
        scale = splat(inverse_rms(x, a.width, a.epsilon))
        for i in range(0, a.width, LANES):
            store(out, i, load(x, i) * scale * load(a.weight, i))


def activate(record: int, task: int, tasks: int, thread: int) -> None:
    a = read_activate(record)
    first, end = task_range(a.rows, task, tasks)
    for row in range(first, end):
        source = a.x + row * a.x_stride
        out = a.out + row * a.out_stride
        for i in range(0, a.width, LANES):
            x = load(source, i)
            if a.activation == RELU:
                y = maximum(x, splat(0))
            else:
                z = x  # both SiLU and GELU's tanh form are x times the sigmoid of something
                if a.activation == GELU_TANH:
                    z = splat(GELU_SLOPE) * (x + splat(0.044715) * x * x * x)
                y = x / (splat(1) + exp(splat(0) - z))
            store(out, i, y * load(source, a.width + i) if a.gated else y)


def add(record: int, task: int, tasks: int, thread: int) -> None:
    a = read_add(record)
    first, end = task_range(a.rows, task, tasks)
    for row in range(first, end):
        for i in range(0, a.width, LANES):
            y = splat(a.scale) * load(a.y + row * a.y_stride, i)
            if a.x:
                y = y + load(a.x + row * a.x_stride, i)
            store(a.out + row * a.out_stride, i, y)


def softcap(record: int, task: int, tasks: int, thread: int) -> None:
    a = read_softcap(record)
    first, end = task_range(a.rows, task, tasks)
    for row in range(first, end):
        for i in range(0, a.width, LANES):
            decay = exp(load(a.x + row * a.x_stride, i) * splat(-2 / a.cap))
            tanh = splat(2) / (splat(1) + decay) - splat(1)
            store(a.out + row * a.out_stride, i, splat(a.cap) * tanh)
