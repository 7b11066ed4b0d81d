"""Kernels that treat each row by itself."""

import math

from backends.cpu.arguments import (
    ACTIVATIONS,
    ActivateArgs,
    AddArgs,
    ClampArgs,
    GateArgs,
    LayerNormArgs,
    RmsNormArgs,
    SoftcapArgs,
)
from backends.cpu.kernels.memory import floats, inline, reader
from backends.cpu.kernels.shares import columns_of, share_of, task_range
from backends.cpu.kernels.vectors import (
    Vector,
    absolute,
    exp,
    exp2,
    load,
    mask_lanes,
    maximum,
    minimum,
    multiply_add,
    reduce_sum,
    splat,
    store,
)
from backends.cpu.target import LANES

GELU = ACTIVATIONS.index("gelu")
GELU_TANH = ACTIVATIONS.index("gelu_tanh")
RELU = ACTIVATIONS.index("relu")
SIGMOID = ACTIVATIONS.index("sigmoid")
IDENTITY = ACTIVATIONS.index("identity")
GELU_SLOPE = 2 * math.sqrt(2 / math.pi)
# A minimax fit of log2(erfc(x / sqrt(2))) for x >= 0, highest power first. It puts GELU off by
# 2e-8 at most, which is less than float32's rounding.
LOG_ERFC = (
    -2.33493732e-06, 3.37376702e-05, -0.000161293114, -0.000191705337,
    0.00712686754, -0.0525336148, -0.459198281, -1.15110604, 0.0,
)  # fmt: skip
ERFC_ZERO_FROM = 10

read_normalise = reader(RmsNormArgs)
read_layer_norm = reader(LayerNormArgs)
read_clamp = reader(ClampArgs)
read_activate = reader(ActivateArgs)
read_gate = reader(GateArgs)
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
        for run in range(a.runs):  # each overwrites what the one before wrote past its end
            x = a.x + row * a.x_stride + 4 * run * a.width
            out = a.out + row * a.out_stride + 4 * run * a.width
            scale = splat(inverse_rms(x, a.width, a.epsilon))
            for i in range(0, a.width, LANES):
                store(out, i, load(x, i) * scale * load(a.weight, i))


def layer_norm(record: int, task: int, tasks: int, thread: int) -> None:
    a = read_layer_norm(record)
    first, end = task_range(a.rows, task, tasks)
    for row in range(first, end):
        x = a.x + row * a.x_stride
        out = a.out + row * a.out_stride
        sums = splat(0)
        for i in range(0, a.width, LANES):
            sums = sums + mask_lanes(load(x, i), 0, a.width - i, 0)
        mean = splat(reduce_sum(sums) / a.width)
        for i in range(0, a.width, LANES):
            store(out, i, load(x, i) - mean)
        scale = splat(inverse_rms(out, a.width, a.epsilon))
        for i in range(0, a.width, LANES):
            store(out, i, multiply_add(load(out, i) * scale, load(a.weight, i), load(a.bias, i)))


@inline
def gelu(x: Vector) -> Vector:
    """relu(x) - |x| * erfc(|x| / sqrt(2)) / 2, in which neither sign of x loses digits."""
    size = minimum(absolute(x), splat(ERFC_ZERO_FROM))
    log_erfc = splat(LOG_ERFC[0])
    for coefficient in LOG_ERFC[1:]:
        log_erfc = multiply_add(log_erfc, size, splat(coefficient))
    return multiply_add(size * splat(-0.5), exp2(log_erfc), maximum(x, splat(0)))


@inline
def sigmoid(x: Vector) -> Vector:
    return splat(1) / (splat(1) + exp(splat(0) - x))


@inline
def activated(x: Vector, activation: int) -> Vector:
    if activation == IDENTITY:
        return x
    if activation == RELU:
        return maximum(x, splat(0))
    if activation == SIGMOID:
        return sigmoid(x)
    if activation == GELU:
        return gelu(x)
    z = x  # both SiLU and GELU's tanh form are x times the sigmoid of something
    if activation == GELU_TANH:
        z = splat(GELU_SLOPE) * (x + splat(0.044715) * x * x * x)
    return x / (splat(1) + exp(splat(0) - z))


@inline
def clamped_swiglu(gate: Vector, up: Vector, alpha: float, limit: float) -> Vector:
    gate = minimum(gate, splat(limit))
    up = minimum(maximum(up, splat(-limit)), splat(limit))
    return gate * sigmoid(splat(alpha) * gate) * (up + splat(1))


def activate(record: int, task: int, tasks: int, thread: int) -> None:
    a = read_activate(record)
    share = share_of(a.rows, a.width, task, tasks)
    for row in range(share.first_row, share.end_row):
        source = a.x + row * a.x_stride
        out = a.out + row * a.out_stride
        start, end = columns_of(share, row, a.width)
        for i in range(start, end, LANES):
            x = load(source, i)
            if a.limit:
                store(out, i, clamped_swiglu(x, load(source, a.width + i), a.alpha, a.limit))
            else:
                y = activated(x, a.activation)
                store(out, i, y * load(source, a.width + i) if a.gated else y)


def gate(record: int, task: int, tasks: int, thread: int) -> None:
    a = read_gate(record)
    first, end = task_range(a.rows, task, tasks)
    for row in range(first, end):
        x = a.x + row * a.x_stride
        gates = a.gates + row * a.gates_stride
        out = a.out + row * a.out_stride
        if a.run == 1:
            for i in range(0, a.width, LANES):
                store(out, i, load(x, i) * activated(load(gates, i), a.activation))
            continue
        for index in range(a.width // a.run):
            factor = activated(splat(floats(gates)[index]), a.activation)
            for i in range(index * a.run, (index + 1) * a.run, LANES):
                store(out, i, load(x, i) * factor)


def add(record: int, task: int, tasks: int, thread: int) -> None:
    a = read_add(record)
    first, end = task_range(a.rows, task, tasks)
    for row in range(first, end):
        for i in range(0, a.width, LANES):
            y = splat(a.scale) * load(a.y + row * a.y_stride, i)
            if a.x:
                y = y + load(a.x + row * a.x_stride, i)
            store(a.out + row * a.out_stride, i, y)


def clamp(record: int, task: int, tasks: int, thread: int) -> None:
    a = read_clamp(record)
    first, end = task_range(a.rows, task, tasks)
    for row in range(first, end):
        for i in range(0, a.width, LANES):
            x = load(a.x + row * a.x_stride, i)
            store(a.out + row * a.out_stride, i, minimum(maximum(x, splat(a.low)), splat(a.high)))


def softcap(record: int, task: int, tasks: int, thread: int) -> None:
    a = read_softcap(record)
    first, end = task_range(a.rows, task, tasks)
    for row in range(first, end):
        for i in range(0, a.width, LANES):
            decay = exp(load(a.x + row * a.x_stride, i) * splat(-2 / a.cap))
            tanh = splat(2) / (splat(1) + decay) - splat(1)
            store(a.out + row * a.out_stride, i, splat(a.cap) * tanh)
