"""Attention with no cache. It reads keys and values where the product left them.

Everything is transposed, so that a lane is a query: scores = keys @ queries.T, and
results.T = values.T @ weights. The softmax is online, over blocks of keys, and needs no sums
across lanes. Blocks are counted from their segment's start, so the batch changes no bit.
"""

import math

from backends.cpu.arguments import (
    ENCODER_KEYS,
    ENCODER_QUERIES,
    WIDE_TILE_ROWS,
    EncoderAttentionArgs,
    EncoderBlock,
)
from backends.cpu.kernels.emit import Intrinsic, Kernel
from backends.cpu.kernels.memory import called, floats, inline, prefetch_far, reader
from backends.cpu.kernels.vectors import exp2, load, mask_lanes, maximum, splat, store, transpose
from backends.cpu.kernels.wide_tile import Tile, wide_tile
from backends.cpu.target import LANES, Target

BLOCK_BYTES = 8 * len(EncoderBlock._fields)
LINE = 4 * ENCODER_QUERIES  # a row of scratch has a float for each query
LOWEST = -3e38  # finite, so that a query that has seen no key yet gets no NaN
LOG2_E = math.log2(math.e)

read_args = reader(EncoderAttentionArgs)
read_block = reader(EncoderBlock)


def scratch_product(target: Target) -> Intrinsic:
    """A function that multiplies x by rows of scratch, into rows of scratch."""
    panel = target.panel
    width = target.wide_tile_panels * panel
    multiply = wide_tile(target, range(LANES, width + 1, LANES), streamed=False)

    @called
    def product(
        rows: int, columns: int, depth: int, x: int, x_stride: int, x_step: int,
        weights: int, out: int, resumes: int,
    ) -> None:  # fmt: skip
        for column in range(0, columns, width):
            for row in range(0, rows, WIDE_TILE_ROWS):
                tile = Tile(
                    rows=min(WIDE_TILE_ROWS, rows - row),
                    columns=min(width, columns - column),
                    depth=depth,
                    x=x + row * x_stride,
                    x_stride=x_stride,
                    x_step=x_step,
                    weights=weights + 4 * column,
                    weights_step=LINE,
                    panel_stride=4 * panel,
                    out=out + row * LINE + 4 * column,
                    out_stride=LINE,
                    resumes=resumes,
                    ahead=0,
                    ahead_stride=0,
                    ahead_step=0,
                )
                multiply(tile)

    intrinsic: Intrinsic = product
    return intrinsic


def encoder_attention_kernel(target: Target) -> Kernel:
    product = scratch_product(target)

    def attend(record: int, task: int, tasks: int, thread: int) -> None:
        args = read_args(record)
        head, block = head_and_block(args, task)
        columns = -(-block.rows // LANES) * LANES
        segment = args.x + (block.row - block.position) * args.x_stride
        keys = segment + 4 * (args.heads + head * args.key_heads // args.heads) * args.dim
        values = keys + 4 * args.key_heads * args.dim
        start = max(0, block.position - args.lookback)
        end = min(block.position + block.rows + args.lookahead, block.length)

        padded_dim = -(-args.dim // LANES) * LANES
        tops = args.scratch + thread * args.scratch_stride
        totals = tops + LINE
        queries = totals + LINE
        results = queries + padded_dim * LINE
        scores = results + padded_dim * LINE

        for row in range(block.row, block.row + block.rows):
            fetch_head(args.x + row * args.x_stride + 4 * head * args.dim, args.dim)
            fetch_head(args.out + row * args.out_stride + 4 * head * args.dim, args.dim)
        for key in range(start, min(start + ENCODER_KEYS, end)):
            fetch_head(keys + key * args.x_stride, args.dim)
        read_queries(args, block, head, queries)
        for i in range(0, columns, LANES):
            store(tops, i, splat(LOWEST))
            store(totals, i, splat(0))

        for first in range(start, end, ENCODER_KEYS):
            count = min(ENCODER_KEYS, end - first)
            at = first * args.x_stride
            product(count, columns, args.dim, keys + at, args.x_stride, 4, queries, scores, 0)
            hide_keys(args, block, first, count, scores)
            for i in range(0, columns, LANES):
                top = load(tops, i)
                for key in range(count):
                    top = maximum(load(scores + key * LINE, i), top)
                total = splat(0)
                if first > start:
                    shrink = exp2(load(tops, i) - top)
                    total = load(totals, i) * shrink
                    for row in range(results, results + args.dim * LINE, LINE):
                        store(row, i, load(row, i) * shrink)
                for key in range(count):
                    if i == 0:
                        fetch_head(values + at + key * args.x_stride, args.dim)
                    if i + LANES == columns and first + ENCODER_KEYS + key < end:
                        fetch_head(keys + at + (ENCODER_KEYS + key) * args.x_stride, args.dim)
                    weight = exp2(load(scores + key * LINE, i) - top)
                    store(scores + key * LINE, i, weight)
                    total = total + weight
                store(tops, i, top)
                store(totals, i, total)
            resumes = first - start
            product(
                args.dim, columns, count, values + at, 4, args.x_stride, scores, results, resumes
            )

        write_results(args, block, head, results, totals)

    return attend


@inline
def head_and_block(args: EncoderAttentionArgs, task: int) -> tuple[int, EncoderBlock]:
    """Tasks go by segment and then by head, so that neighbours read the same keys."""
    within = read_block(args.blocks + task // args.heads * BLOCK_BYTES)
    first = task // args.heads - within.position // ENCODER_QUERIES
    head, index = divmod(task - first * args.heads, -(-within.length // ENCODER_QUERIES))
    return head, read_block(args.blocks + (first + index) * BLOCK_BYTES)


@inline
def fetch_head(address: int, dim: int) -> None:
    for i in range(0, dim, LANES):
        prefetch_far(address + 4 * i)


@inline
def read_queries(args: EncoderAttentionArgs, block: EncoderBlock, head: int, queries: int) -> None:
    """Lanes past the block's end repeat its last query."""
    x = args.x + block.row * args.x_stride + 4 * head * args.dim
    scale = splat(args.scale * LOG2_E)
    for first in range(0, block.rows, LANES):
        for i in range(0, args.dim, LANES):
            square = queries + i * LINE + 4 * first
            for lane in range(LANES):
                query = x + min(first + lane, block.rows - 1) * args.x_stride
                store(square + lane * LINE, 0, load(query, i) * scale)
            transpose(square, LINE)


@inline
def hide_keys(
    args: EncoderAttentionArgs, block: EncoderBlock, first: int, count: int, scores: int
) -> None:
    for key in range(count):
        # The queries that see it, as rows of the block.
        earliest = first + key - args.lookahead - block.position
        end = first + key + args.lookback + 1 - block.position
        if earliest > 0 or end < block.rows:
            row = scores + key * LINE
            for i in range(0, block.rows, LANES):
                store(row, i, mask_lanes(load(row, i), earliest - i, end - i, -math.inf))


@inline
def write_results(
    args: EncoderAttentionArgs, block: EncoderBlock, head: int, results: int, totals: int
) -> None:
    out = args.out + block.row * args.out_stride + 4 * head * args.dim
    for first in range(0, block.rows, LANES):
        inverse = splat(1) / load(totals, first)
        for row in range(results, results + args.dim * LINE, LINE):
            store(row, first, load(row, first) * inverse)
        for i in range(0, args.dim, LANES):
            square = results + i * LINE + 4 * first
            transpose(square, LINE)
            for lane in range(min(LANES, block.rows - first)):
                copy_some(
                    square + lane * LINE,
                    out + (first + lane) * args.out_stride + 4 * i,
                    args.dim - i,
                )


@inline
def copy_some(source: int, out: int, count: int) -> None:
    """A vector at most. What lies past `count` is another head's, and so another task's."""
    if count >= LANES:
        store(out, 0, load(source, 0))
    else:
        for i in range(count):
            floats(out)[i] = floats(source)[i]
