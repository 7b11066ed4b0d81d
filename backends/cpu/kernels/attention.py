"""Attention over pages of keys and values.

In a page, each layer and head has its keys as panels of positions, [PAGE / panel, dim, panel],
then its values as panels of columns, [dim / panel, PAGE, panel]. Both products are then the
ordinary tile. Pages and lanes are tied to absolute positions, and a hidden position adds an
exact zero, so a query's result does not depend on the block that it came in.
"""

import math

from backends.cache.kinds import PAGE
from backends.cpu.arguments import AttentionArgs, KvSlot, QueryBlock, WriteKvArgs
from backends.cpu.kernels.emit import Intrinsic, Kernel
from backends.cpu.kernels.float_tile import ITEM_BYTES, float_tile
from backends.cpu.kernels.memory import (
    floats,
    inline,
    integers,
    prefetch,
    reader,
    task_range,
    writer,
)
from backends.cpu.kernels.rows import inverse_rms
from backends.cpu.kernels.vectors import (
    exp,
    load,
    mask_lanes,
    maximum,
    reduce_max,
    reduce_sum,
    splat,
    store,
)
from backends.cpu.target import LANES, Target

KV_SLOT_BYTES = 8 * len(KvSlot._fields)
BLOCK_BYTES = 8 * len(QueryBlock._fields)

read_write = reader(WriteKvArgs)
read_kv_slot = reader(KvSlot)
read_attend = reader(AttentionArgs)
read_block = reader(QueryBlock)


def head_writer(target: Target, stored_as: str) -> Intrinsic:
    """A function that puts one head's key and value into a slot of its part of a page."""
    put = writer(stored_as)
    panel = target.panel

    @inline
    def write_head(key: int, value: int, dim: int, keys: int, values: int, slot: int) -> None:
        key_start = slot // panel * dim * panel + slot % panel
        for i in range(dim):
            put(keys, key_start + i * panel, floats(key)[i])
        for column in range(0, dim, panel):
            value_start = column * PAGE + slot * panel
            for i in range(min(panel, dim - column)):
                put(values, value_start + i, floats(value)[column + i])

    intrinsic: Intrinsic = write_head
    return intrinsic


def write_kernel(target: Target, stored_as: str) -> Kernel:
    """Applies QK-norm and RoPE in place, then writes each row's keys and values to the cache."""
    write_head = head_writer(target, stored_as)

    def write(record: int, task: int, tasks: int, thread: int) -> None:
        args = read_write(record)
        first, end = task_range(args.rows, task, tasks)
        for row in range(first, end):
            x = args.x + row * args.x_stride
            for head in range(args.heads + args.key_heads):
                weight = args.query_norm if head < args.heads else args.key_norm
                if weight:
                    normalise_head(x + 4 * head * args.dim, args.dim, weight, args.epsilon)
                apply_rope(x + 4 * head * args.dim, args.cos_sin + 8 * row * args.pairs, args.pairs)
            if args.query_scales:
                for i in range(args.heads * args.dim):
                    floats(x)[i] *= floats(args.query_scales)[row]
            if args.value_norm:
                for head in range(args.heads + args.key_heads, args.heads + 2 * args.key_heads):
                    normalise_head(x + 4 * head * args.dim, args.dim, args.value_norm, args.epsilon)
            if not args.slot_mapping:
                continue

            kv_slot = read_kv_slot(args.slot_mapping + row * KV_SLOT_BYTES)
            for head in range(args.key_heads):
                key = x + 4 * (args.heads + head) * args.dim
                value = key + 4 * args.key_heads * args.dim
                keys = kv_slot.page + args.layer_offset + head * args.head_bytes
                write_head(key, value, args.dim, keys, keys + args.head_bytes // 2, kv_slot.slot)

    return write


@inline
def normalise_head(head: int, dim: int, weight: int, epsilon: float) -> None:
    scale = inverse_rms(head, dim, epsilon)
    for i in range(dim):
        floats(head)[i] = floats(head)[i] * scale * floats(weight)[i]


@inline
def apply_rope(head: int, table: int, pairs: int) -> None:
    """`table` holds the position's cosines, then its sines."""
    whole = pairs - pairs % LANES
    for i in range(0, whole, LANES):
        x1 = load(head, i)
        x2 = load(head, pairs + i)
        cos = load(table, i)
        sin = load(table, pairs + i)
        store(head, i, x1 * cos - x2 * sin)
        store(head, pairs + i, x2 * cos + x1 * sin)
    x = floats(head)
    cos_sin = floats(table)
    for i in range(whole, pairs):
        x1 = x[i]
        x2 = x[pairs + i]
        cos = cos_sin[i]
        sin = cos_sin[pairs + i]
        x[i] = x1 * cos - x2 * sin
        x[pairs + i] = x2 * cos + x1 * sin


def attend_kernel(target: Target, stored_as: str) -> Kernel:
    """A task attends from one block of rows, with all the query heads that share one KV head."""
    tile = float_tile(target, stored_as)
    write_head = head_writer(target, stored_as)
    panel = target.panel
    item_bytes = ITEM_BYTES[stored_as]

    def attend(record: int, task: int, tasks: int, thread: int) -> None:
        args = read_attend(record)
        # Later blocks see more positions; starting with them evens out the threads.
        block = read_block(args.blocks + (tasks - 1 - task) // args.key_heads * BLOCK_BYTES)
        key_head = task % args.key_heads
        group = args.heads // args.key_heads
        rows = block.rows * group
        if rows == 0:
            return
        offset = args.layer_offset + key_head * args.head_bytes
        if args.writes:
            # A key is strewn over its panel. Reading the panel in order fetches it much sooner.
            within = offset + block.position % PAGE // panel * panel * args.dim * item_bytes
            for line in range(0, panel * args.dim * item_bytes, 64):
                prefetch(page_of(block, block.position) + within + line)
            for row in range(block.rows):
                key = args.x + (block.row + row) * args.x_stride
                key += 4 * (args.heads + key_head) * args.dim
                value = key + 4 * args.key_heads * args.dim
                keys = page_of(block, block.position + row) + offset
                slot = (block.position + row) % PAGE
                write_head(key, value, args.dim, keys, keys + args.head_bytes // 2, slot)

        # Each query has a row of scratch: itself, its result, its weights' total, its scores.
        stride = args.scratch_stride
        padded_dim = args.head_bytes // (2 * PAGE * item_bytes)
        queries = args.scratch + thread * args.scratch_rows * stride
        results = queries + 4 * padded_dim
        totals = results + 4 * padded_dim
        scores = totals + 4 * LANES

        for row in range(rows):
            head = key_head * group + row % group
            query = args.x + (block.row + row // group) * args.x_stride + 4 * head * args.dim
            for i in range(0, args.dim, LANES):
                store(queries + row * stride, i, load(query, i) * splat(args.scale))

        # scores = queries @ keys, over every position that some row of the block can see
        start = visible_range(args, block, block.position)[0] // PAGE * PAGE
        end = visible_range(args, block, block.position + block.rows - 1)[1]
        for at in range(start, end, panel):
            within = offset + at % PAGE * args.dim * item_bytes
            keys = page_of(block, at) + within
            ahead = page_of(block, min(at + PAGE, end - 1)) + within
            tile(rows, queries, stride, keys, args.dim, ahead, 0, 0, scores + 4 * at, stride)

        for row in range(rows):
            position = block.position + row // group
            head = key_head * group + row % group
            first, last = visible_range(args, block, position)
            if args.position_bias:
                add_relative_bias(args, scores + row * stride, head, position, first, last)
            sink = floats(args.sinks)[head] if args.sinks else -math.inf
            weight_sum = softmax(scores + row * stride, start, end, first, last, sink)
            floats(totals + row * stride)[0] = weight_sum

        # results = weights @ values, a page at a time
        for at in range(start, end, PAGE):
            for column in range(0, args.dim, panel):
                within = offset + args.head_bytes // 2 + column * PAGE * item_bytes
                values = page_of(block, at) + within
                ahead = page_of(block, min(at + PAGE, end - 1)) + within
                sums = results + 4 * column
                tile(
                    rows, scores + 4 * at, stride, values, min(PAGE, end - at), ahead,
                    sums if at > start else 0, stride, sums, stride,
                )  # fmt: skip

        for row in range(rows):
            head = key_head * group + row % group
            out = floats(
                args.out + (block.row + row // group) * args.out_stride + 4 * head * args.dim
            )
            result = floats(results + row * stride)
            weight_sum = floats(totals + row * stride)[0]
            for i in range(args.dim):
                out[i] = result[i] / weight_sum

    return attend


@inline
def page_of(block: QueryBlock, position: int) -> int:
    address: int = integers(block.pages)[position // PAGE]
    return address


@inline
def visible_range(args: AttentionArgs, block: QueryBlock, position: int) -> tuple[int, int]:
    first = max(0, position + 1 - args.window) if args.window else 0
    lookahead = args.bidirectional_lookahead if block.bidirectional else args.lookahead
    return first, min(position + 1 + lookahead, block.length)


@inline
def add_relative_bias(
    args: AttentionArgs, scores: int, head: int, query: int, first: int, end: int
) -> None:
    bias = floats(args.position_bias + 4 * head * (2 * args.reach + 1))
    for key in range(first, end):
        distance = max(-args.reach, min(key - query, args.reach))
        floats(scores)[key] += bias[args.reach + distance]


@inline
def softmax(scores: int, start: int, end: int, first: int, last: int, sink: float) -> float:
    """Turns scores into unnormalised weights, zero outside [first, last).

    Returns their sum, with the sink's weight in it.
    """
    top = splat(sink)
    for i in range(start, end, LANES):
        top = maximum(top, mask_lanes(load(scores, i), first - i, last - i, -math.inf))
    top = splat(reduce_max(top))
    sums = splat(0)
    for i in range(start, end, LANES):
        weights = mask_lanes(exp(load(scores, i) - top), first - i, last - i, 0)
        store(scores, i, weights)
        sums = sums + weights
    weight_sum: float = reduce_sum(sums) + reduce_max(exp(splat(sink) - top))
    return weight_sum
