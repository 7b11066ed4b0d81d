"""Attention over pages of keys and values.

In a page, each layer and head has its keys as panels of positions, [PAGE / panel, dim, panel],
then its values as panels of columns, [dim / panel, PAGE, panel]. Both products are then the
ordinary tile. Pages and lanes are tied to absolute positions, and a hidden position adds an
exact zero, so a query's result does not depend on the block that it came in.
"""

import math
from typing import Any

from backends.cache.kinds import PAGE
from backends.cpu.arguments import Attend, Block, Place, Write
from backends.cpu.kernels.float_tile import ITEM_BYTES, float_tile
from backends.cpu.kernels.memory import floats, inline, integers, reader, share, writer
from backends.cpu.kernels.rows import inverse_rms
from backends.cpu.kernels.vectors import between, exp, larger, largest, load, splat, store, total
from backends.cpu.target import LANES, Target

PLACE_BYTES, BLOCK_BYTES = 8 * len(Place._fields), 8 * len(Block._fields)

read_write, read_place = reader(Write), reader(Place)
read_attend, read_block = reader(Attend), reader(Block)


def write_kernel(target: Target, stored_as: str) -> Any:
    put, panel = writer(stored_as), target.panel

    def write(record: int, task: int, tasks: int, thread: int) -> None:
        a = read_write(record)
        first, end = share(a.rows, task, tasks)
        for row in range(first, end):
            x = a.x + row * a.x_stride
            for head in range(a.heads + a.key_heads):
                gain = a.query_gain if head < a.heads else a.key_gain
                if gain:
                    normalise_head(x + 4 * head * a.dim, a.dim, gain, a.epsilon)
                rotate(x + 4 * head * a.dim, a.turns + 8 * row * a.pairs, a.pairs)

            place = read_place(a.places + row * PLACE_BYTES)
            key_start = place.slot // panel * a.dim * panel + place.slot % panel
            for head in range(a.key_heads):
                key = floats(x + 4 * (a.heads + head) * a.dim)
                value = floats(x + 4 * (a.heads + a.key_heads + head) * a.dim)
                keys = place.page + a.layer_offset + head * a.head_bytes
                for i in range(a.dim):
                    put(keys, key_start + i * panel, key[i])
                for column in range(0, a.dim, panel):
                    value_start = column * PAGE + place.slot * panel
                    for i in range(min(panel, a.dim - column)):
                        put(keys + a.head_bytes // 2, value_start + i, value[column + i])

    return write


@inline
def normalise_head(head: int, dim: int, gain: int, epsilon: float) -> None:
    scale = inverse_rms(head, dim, epsilon)
    for i in range(dim):
        floats(head)[i] = floats(head)[i] * scale * floats(gain)[i]


@inline
def rotate(head: int, turns: int, pairs: int) -> None:
    whole = pairs - pairs % LANES
    for i in range(0, whole, LANES):
        a, b, cos, sin = (
            load(head, i),
            load(head, pairs + i),
            load(turns, i),
            load(turns, pairs + i),
        )
        store(head, i, a * cos - b * sin)
        store(head, pairs + i, b * cos + a * sin)
    x, turn = floats(head), floats(turns)
    for i in range(whole, pairs):
        a, b, cos, sin = x[i], x[pairs + i], turn[i], turn[pairs + i]
        x[i], x[pairs + i] = a * cos - b * sin, b * cos + a * sin


def attend_kernel(target: Target, stored_as: str) -> Any:
    tile, panel, item = float_tile(target, stored_as), target.panel, ITEM_BYTES[stored_as]

    def attend(record: int, task: int, tasks: int, thread: int) -> None:
        a = read_attend(record)
        # Later blocks see more positions; starting with them evens out the threads.
        block = read_block(a.blocks + (tasks - 1 - task) // a.key_heads * BLOCK_BYTES)
        key_head, group = task % a.key_heads, a.heads // a.key_heads
        rows, stride = block.rows * group, a.scratch_stride
        padded_dim = a.head_bytes // (2 * PAGE * item)
        queries = a.scratch + thread * a.scratch_rows * stride
        results = queries + 4 * padded_dim
        totals = results + 4 * padded_dim
        scores = totals + 4 * LANES

        for row in range(rows):
            head = key_head * group + row % group
            query = a.x + (block.row + row // group) * a.x_stride + 4 * head * a.dim
            for i in range(0, a.dim, LANES):
                store(queries + row * stride, i, load(query, i) * splat(a.scale))

        start = visible(a, block, block.position)[0] // PAGE * PAGE
        end = visible(a, block, block.position + block.rows - 1)[1]
        offset = a.layer_offset + key_head * a.head_bytes
        for at in range(start, end, panel):
            within = offset + at % PAGE * a.dim * item
            keys = page_of(block, at) + within
            ahead = page_of(block, min(at + PAGE, end - 1)) + within
            tile(rows, queries, stride, keys, a.dim, ahead, 0, 0, scores + 4 * at, stride)

        for row in range(rows):
            position, head = block.position + row // group, key_head * group + row % group
            first, last = visible(a, block, position)
            if a.distance_bias:
                add_distance_bias(a, scores + row * stride, head, position, first, last)
            floats(totals + row * stride)[0] = softmax(
                scores + row * stride, start, end, first, last
            )

        for at in range(start, end, PAGE):
            for column in range(0, a.dim, panel):
                within = offset + a.head_bytes // 2 + column * PAGE * item
                values = page_of(block, at) + within
                ahead = page_of(block, min(at + PAGE, end - 1)) + within
                sums = results + 4 * column
                tile(
                    rows, scores + 4 * at, stride, values, min(PAGE, end - at), ahead,
                    sums if at > start else 0, stride, sums, stride,
                )  # fmt: skip

        for row in range(rows):
            head = key_head * group + row % group
            out = floats(a.out + (block.row + row // group) * a.out_stride + 4 * head * a.dim)
            result, weight = floats(results + row * stride), floats(totals + row * stride)[0]
            for i in range(a.dim):
                out[i] = result[i] / weight

    return attend


@inline
def page_of(block: Block, position: int) -> Any:
    return integers(block.pages)[position // PAGE]


@inline
def visible(a: Attend, block: Block, position: int) -> tuple[int, int]:
    first = max(0, position + 1 - a.window) if a.window else 0
    return first, position + 1 if a.causal else block.length


@inline
def add_distance_bias(a: Attend, scores: int, head: int, query: int, first: int, end: int) -> None:
    bias = floats(a.distance_bias + 4 * head * (2 * a.reach + 1))
    for key in range(first, end):
        floats(scores)[key] += bias[a.reach + max(-a.reach, min(key - query, a.reach))]


@inline
def softmax(scores: int, start: int, end: int, first: int, last: int) -> Any:
    """Turns scores into weights, zero outside [first, last), and returns their sum."""
    top = splat(-math.inf)
    for i in range(start, end, LANES):
        top = larger(top, between(load(scores, i), first - i, last - i, -math.inf))
    top = splat(largest(top))
    sums = splat(0)
    for i in range(start, end, LANES):
        weights = between(exp(load(scores, i) - top), first - i, last - i, 0)
        store(scores, i, weights)
        sums = sums + weights
    return total(sums)
