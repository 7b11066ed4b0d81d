"""The convolution and the delta rule. Both go position by position, so chunks change no bit."""

import math

from backends.cpu.arguments import ConvolveArgs, DeltaRuleArgs, StateSegment, StoreRingArgs
from backends.cpu.kernels.memory import floats, inline, reader
from backends.cpu.kernels.rows import activated, sigmoid
from backends.cpu.kernels.shares import task_range
from backends.cpu.kernels.vectors import Vector, exp, load, maximum, reduce_sum, splat, store
from backends.cpu.target import LANES

SEGMENT_BYTES = 8 * len(StateSegment._fields)
# A head's state lies in strips of this many columns, [key_dim, STRIP], which fit the first cache.
STRIP = 2 * LANES

read_segment = reader(StateSegment)
read_convolve = reader(ConvolveArgs)
read_store_ring = reader(StoreRingArgs)
read_delta_rule = reader(DeltaRuleArgs)


def convolve(record: int, task: int, tasks: int, thread: int) -> None:
    """A task takes some columns of all rows."""
    args = read_convolve(record)
    first, end = task_range((args.width + LANES - 1) // LANES, task, tasks)
    columns = range(first * LANES, end * LANES, LANES)
    for index in range(args.segment_count):
        segment = read_segment(args.segments + index * SEGMENT_BYTES)
        for row in range(segment.rows):
            out = args.out + (segment.row + row) * args.out_stride
            for i in columns:
                store(out, i, load(args.bias, i) if args.bias else splat(0))
            for tap in range(args.taps):
                position = segment.position + row + tap - (args.taps - 1)
                if position >= 0:
                    x = convolution_input(args, segment, position)
                    weight = args.weight + 4 * tap * args.width
                    for i in columns:
                        store(out, i, load(out, i) + load(weight, i) * load(x, i))
            for i in columns:
                store(out, i, activated(load(out, i), args.activation))


@inline
def convolution_input(args: ConvolveArgs, segment: StateSegment, position: int) -> int:
    if position < segment.position:
        return segment.state + args.history + 4 * args.width * (position % args.history_length)
    return args.x + (segment.row + position - segment.position) * args.x_stride


def store_ring(record: int, task: int, tasks: int, thread: int) -> None:
    args = read_store_ring(record)
    segment = read_segment(args.segments + task * SEGMENT_BYTES)
    start = max(segment.state_end - args.reach, segment.position)
    for position in range(start, segment.position + segment.rows):
        x = floats(args.x + (segment.row + position - segment.position) * args.x_stride)
        kept = floats(segment.state + args.ring + position % args.length * args.ring_stride)
        for i in range(args.width):
            kept[i] = x[i]


def delta_rule(record: int, task: int, tasks: int, thread: int) -> None:
    """A task takes one value head of one segment."""
    args = read_delta_rule(record)
    segment = read_segment(args.segments + task // args.value_heads * SEGMENT_BYTES)
    head = task % args.value_heads
    head_floats = args.key_dim * args.value_dim
    state = segment.state + args.state + 4 * head * head_floats
    tentative_state = args.scratch + thread * args.scratch_stride
    if segment.state_start == 0:
        for i in range(0, head_floats, LANES):
            store(state, i, splat(0))

    qkv_width = 2 * args.key_heads * args.key_dim + args.value_heads * args.value_dim
    for position in range(segment.state_start, segment.position + segment.rows):
        row = segment.row + position - segment.position
        qkv = args.qkv + row * args.qkv_stride
        ba = args.ba + row * args.ba_stride
        out = args.out + row * args.out_stride + 4 * head * args.value_dim
        if position < segment.position:
            slot = position % args.journal_length
            qkv = segment.state + args.journal + slot * args.journal_stride
            ba = qkv + 4 * qkv_width
            out = tentative_state + 4 * head_floats  # an earlier pass gave this result
        following = state if position < segment.state_end else tentative_state
        take_in(args, head, qkv, ba, state, following, out)
        state = following


@inline
def take_in(
    args: DeltaRuleArgs, head: int, qkv: int, ba: int, state: int, following: int, out: int
) -> None:
    """One position. It reads `state` and writes `following`, which may be the same."""
    key_head = head % args.key_heads if args.tiled else head * args.key_heads // args.value_heads
    query = qkv + 4 * key_head * args.key_dim
    key = query + 4 * args.key_heads * args.key_dim
    value = qkv + 4 * (2 * args.key_heads * args.key_dim + head * args.value_dim)
    key_scale = splat(1 / math.sqrt(dot(key, key, args.key_dim) + args.epsilon))
    query_squares = dot(query, query, args.key_dim) + args.epsilon
    query_scale = splat(1 / math.sqrt(query_squares * args.key_dim))
    overlap = splat(dot(query, key, args.key_dim))
    strength = sigmoid(splat(floats(ba)[head]))
    time = softplus(splat(floats(ba)[args.value_heads + head] + floats(args.time_bias)[head]))
    decay = exp(splat(floats(args.decay_rates)[head]) * time)

    for column in range(0, args.value_dim, STRIP):
        source = state + 4 * column * args.key_dim
        target = following + 4 * column * args.key_dim
        # What the key and the query find in the state, for the strip's left and right halves.
        recalled_left = recalled_right = found_left = found_right = splat(0)
        for i in range(args.key_dim):
            left = load(source, i * STRIP)
            right = load(source, i * STRIP + LANES)
            recalled_left = recalled_left + splat(floats(key)[i]) * left
            recalled_right = recalled_right + splat(floats(key)[i]) * right
            found_left = found_left + splat(floats(query)[i]) * left
            found_right = found_right + splat(floats(query)[i]) * right
        error_left = load(value, column) - decay * key_scale * recalled_left
        error_right = load(value, column + LANES) - decay * key_scale * recalled_right
        update_left = strength * key_scale * error_left
        update_right = strength * key_scale * error_right
        store(out, column, query_scale * (decay * found_left + overlap * update_left))
        store(out, column + LANES, query_scale * (decay * found_right + overlap * update_right))
        for i in range(args.key_dim):
            at = i * STRIP
            element = splat(floats(key)[i])
            store(target, at, decay * load(source, at) + element * update_left)
            store(target, at + LANES, decay * load(source, at + LANES) + element * update_right)


@inline
def dot(a: int, b: int, length: int) -> float:
    products = splat(0)
    for i in range(0, length, LANES):
        products = products + load(a, i) * load(b, i)
    total: float = reduce_sum(products)
    return total


@inline
def softplus(x: Vector) -> Vector:
    """max(x, 0) + ln(1 + y), for y = exp(-|x|). The logarithm is 2 atanh(y / (2 + y))."""
    y = exp(splat(0) - maximum(x, splat(0) - x))
    z = y / (splat(2) + y)
    series = splat(0)
    for power in range(15, 0, -2):
        series = series * z * z + splat(1 / power)
    return maximum(x, splat(0)) + splat(2) * z * series
