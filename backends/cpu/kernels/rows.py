"""Kernels that treat each row by itself."""

import math

from backends.cpu.arguments import ACTIVATIONS, Activate, Normalise
from backends.cpu.kernels.memory import inline, reader, share
from backends.cpu.kernels.vectors import between, exp, larger, load, splat, store, total
from backends.cpu.target import LANES

GELU_TANH, RELU = ACTIVATIONS.index("gelu_tanh"), ACTIVATIONS.index("relu")
GELU_SLOPE = 2 * math.sqrt(2 / math.pi)

read_normalise, read_activate = reader(Normalise), reader(Activate)


@inline
def inverse_rms(x: int, width: int, epsilon: float) -> float:
    squares = splat(0)
    for i in range(0, width, LANES):
        part = between(load(x, i), 0, width - i, 0)
        squares = squares + part * part
    return 1 / math.sqrt(total(squares) / width + epsilon)


def normalise(record: int, task: int, tasks: int, thread: int) -> None:
    a = read_normalise(record)
    first, end = share(a.rows, task, tasks)
    for row in range(first, end):
        x, out = a.x + row * a.x_stride, a.out + row * a.out_stride
        scale = splat(inverse_rms(x, a.width, a.epsilon))
        for i in range(0, a.width, LANES):
            store(out, i, load(x, i) * scale * load(a.gain, i))


def activate(record: int, task: int, tasks: int, thread: int) -> None:
    a = read_activate(record)
    first, end = share(a.rows, task, tasks)
    for row in range(first, end):
        source, out = a.x + row * a.x_stride, a.out + row * a.out_stride
        for i in range(0, a.width, LANES):
            x = load(source, i)
            if a.activation == RELU:
                y = larger(x, splat(0))
            else:
                z = x  # both SiLU and GELU's tanh form are x times the sigmoid of something
                if a.activation == GELU_TANH:
                    z = splat(GELU_SLOPE) * (x + splat(0.044715) * x * x * x)
                y = x / (splat(1) + exp(splat(0) - z))
            store(out, i, y * load(source, a.width + i) if a.gated else y)
