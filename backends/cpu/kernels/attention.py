"""Attention over pages of keys and values, whose layout is in page_format.py.

Positions are taken a split at a time, and a query's partial results are merged in order, whether
one task made them or several. Splits, pages and lanes are tied to absolute positions, and a hidden
position adds an exact zero. So a query's result depends neither on its block nor on the threads.
"""

import math
from typing import NamedTuple

from backends.cache.kinds import PAGE
from backends.cpu.arguments import SPLIT, AttentionArgs, QueryBlock
from backends.cpu.kernels import q8_cache
from backends.cpu.kernels.emit import Intrinsic, Kernel
from backends.cpu.kernels.float_tile import float_reader, float_tile
from backends.cpu.kernels.memory import floats, inline, integers, prefetch, reader
from backends.cpu.kernels.shares import task_range
from backends.cpu.kernels.softmax import TOP, TOTAL, merge_partial, softmax, write_result
from backends.cpu.kernels.vectors import load, splat, store
from backends.cpu.page_format import PageFormat
from backends.cpu.target import LANES, Target

BLOCK_BYTES = 8 * len(QueryBlock._fields)

read_attend = reader(AttentionArgs)
read_block = reader(QueryBlock)


class Queries(NamedTuple):
    """Those of one block that share a KV head. Each has a row of scratch, in four parts."""

    key_head: int
    group: int  # query heads for each KV head
    size: int
    scaled: int
    merged: int
    partials: int
    scores: int


def attend_kernel(target: Target, page_format: PageFormat, write_head: Intrinsic) -> Kernel:
    if page_format.stored_as == "q8":
        key_tile = float_tile(target, q8_cache.key_reader(page_format))
        value_tile = float_tile(target, q8_cache.value_reader(page_format))
    else:
        key_tile = value_tile = float_tile(target, float_reader(target, page_format.stored_as))
    panel = target.panel
    value_panel_bytes = PAGE * page_format.value_row_bytes

    def attend(record: int, task: int, tasks: int, thread: int) -> None:
        args = read_attend(record)
        block, queries = queries_of(args, task // args.parts, tasks // args.parts, thread)
        if queries.size == 0:
            return
        # Every position that some row of the block can see, and this task's splits of them.
        block_start = visible_range(args, block, block.position)[0] // PAGE * PAGE
        block_end = visible_range(args, block, block.position + block.rows - 1)[1]
        passed = block_start // SPLIT
        splits = (block_end - 1) // SPLIT + 1 - passed
        first_split, end_split = task_range(splits, task % args.parts, args.parts)
        task_start = max((passed + first_split) * SPLIT, block_start)
        task_end = min((passed + end_split) * SPLIT, block_end)
        if first_split == end_split:
            return

        offset = args.layer_offset + queries.key_head * args.head_bytes
        keys_bytes = PAGE // panel * args.key_panel_bytes
        first_panels = -(-min(task_end - task_start, PAGE) // panel)
        for line in range(0, first_panels * args.key_panel_bytes, 64):  # no tile fetches these
            prefetch(page_of(block, task_start) + offset + line)
        if args.writes:
            write_own(args, block, queries.key_head, task_start, task_end)
        scale_queries(args, block, queries)

        count = queries.size
        stride = args.scratch_stride
        for split in range(passed + first_split, passed + end_split):
            start = max(split * SPLIT, task_start)
            end = min((split + 1) * SPLIT, task_end)
            scores = queries.scores - 4 * start  # so that it is indexed by position

            # Each tile prefetches the same panel of the next page; those of the last, the values.
            for at in range(start, end, panel):
                within = offset + at % PAGE // panel * args.key_panel_bytes
                next_page = at - at % PAGE + PAGE
                ahead = page_of(block, start) + within + keys_bytes
                if next_page < end:
                    ahead = page_of(block, next_page) + within
                keys = page_of(block, at) + within
                key_tile(
                    count, queries.scaled, stride, keys, args.dim, ahead,
                    0, 0, scores + 4 * at, stride,
                )  # fmt: skip

            weigh_scores(args, block, queries, scores, start, end)

            for at in range(start, end, PAGE):
                for column in range(0, args.dim, panel):
                    within = offset + column // panel * value_panel_bytes
                    values = page_of(block, at) + within + keys_bytes
                    ahead = page_of(block, min(at + PAGE, task_end - 1)) + within
                    if at + PAGE < end:
                        ahead += keys_bytes
                    sums = queries.partials + 4 * (LANES + column)
                    value_tile(
                        count, scores + 4 * at, stride, values, min(PAGE, end - at), ahead,
                        sums if at > start else 0, stride, sums, stride,
                    )  # fmt: skip

            keep_partials(args, block, queries, split)

    @inline
    def write_own(
        args: AttentionArgs, block: QueryBlock, key_head: int, start: int, end: int
    ) -> None:
        """The block's keys and values that lie among these positions."""
        offset = args.layer_offset + key_head * args.head_bytes
        own_start = max(block.position, start)
        own_end = min(block.position + block.rows, end)
        for position in range(own_start, own_end):
            head = page_of(block, position) + offset
            slot = position % PAGE
            if position == own_start:
                # A key is strewn over its panel. Reading that in order fetches it much sooner.
                for line in range(0, args.key_panel_bytes, 64):
                    prefetch(head + slot // panel * args.key_panel_bytes + line)
            key = args.x + (block.row + position - block.position) * args.x_stride
            key += 4 * (args.heads + key_head) * args.dim
            value = key + 4 * args.key_heads * args.dim
            write_head(key, value, args.dim, head, args.key_panel_bytes, slot)

    return attend


def merge_splits(record: int, task: int, tasks: int, thread: int) -> None:
    args = read_attend(record)
    block, queries = queries_of(args, task, tasks, thread)
    for query in range(queries.size):
        row, head = row_and_head(queries, query)
        first, last = visible_splits(args, block, row)
        for split in range(first, last + 1):
            partial = stored_partial(args, block.row + row, head, split)
            merge_partial(queries.merged, partial, args.dim, split == first)
        write_result(queries.merged, args.dim, result_of(args, block.row + row, head))


@inline
def queries_of(
    args: AttentionArgs, task: int, tasks: int, thread: int
) -> tuple[QueryBlock, Queries]:
    # Later blocks see more positions; starting with them evens out the threads.
    block = read_block(args.blocks + (tasks - 1 - task) // args.key_heads * BLOCK_BYTES)
    group = args.heads // args.key_heads
    scaled = args.scratch + thread * args.scratch_rows * args.scratch_stride
    merged = scaled + 4 * args.padded_dim
    partials = merged + args.partial_bytes
    scores = partials + args.partial_bytes
    key_head = task % args.key_heads
    return block, Queries(key_head, group, block.rows * group, scaled, merged, partials, scores)


@inline
def row_and_head(queries: Queries, query: int) -> tuple[int, int]:
    return query // queries.group, queries.key_head * queries.group + query % queries.group


@inline
def scale_queries(args: AttentionArgs, block: QueryBlock, queries: Queries) -> None:
    for query in range(queries.size):
        row, head = row_and_head(queries, query)
        x = args.x + (block.row + row) * args.x_stride + 4 * head * args.dim
        for i in range(0, args.dim, LANES):
            store(queries.scaled + query * args.scratch_stride, i, load(x, i) * splat(args.scale))


@inline
def weigh_scores(
    args: AttentionArgs, block: QueryBlock, queries: Queries, scores: int, start: int, end: int
) -> None:
    for query in range(queries.size):
        row, head = row_and_head(queries, query)
        own_scores = scores + query * args.scratch_stride
        position = block.position + row
        first, last = visible_range(args, block, position)
        if args.position_bias:
            add_relative_bias(args, own_scores, head, position, max(first, start), min(last, end))
        # The sink counts once, in the query's first split.
        sink = floats(args.sinks)[head] if args.sinks and first >= start else -math.inf
        top, total = softmax(own_scores, start, end, first, min(last, end), sink)
        partial = floats(queries.partials + query * args.scratch_stride)
        partial[TOP] = top
        partial[TOTAL] = total


@inline
def keep_partials(args: AttentionArgs, block: QueryBlock, queries: Queries, split: int) -> None:
    """Merges them at once if the task has all splits, and otherwise stores them."""
    for query in range(queries.size):
        row, head = row_and_head(queries, query)
        first, last = visible_splits(args, block, row)
        if not first <= split <= last:
            continue
        partial = queries.partials + query * args.scratch_stride
        if args.partials:
            stored = stored_partial(args, block.row + row, head, split)
            merge_partial(stored, partial, args.dim, True)
            continue
        merged = queries.merged + query * args.scratch_stride
        merge_partial(merged, partial, args.dim, split == first)
        if split == last:
            write_result(merged, args.dim, result_of(args, block.row + row, head))


@inline
def stored_partial(args: AttentionArgs, row: int, head: int, split: int) -> int:
    of_query = args.partials + (row * args.heads + head) * args.partials_stride
    address: int = of_query + split * args.partial_bytes
    return address


@inline
def result_of(args: AttentionArgs, row: int, head: int) -> int:
    return args.out + row * args.out_stride + 4 * head * args.dim


@inline
def visible_splits(args: AttentionArgs, block: QueryBlock, row: int) -> tuple[int, int]:
    """The first and the last."""
    first, end = visible_range(args, block, block.position + row)
    return first // SPLIT, (end - 1) // SPLIT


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
