"""A mixture of experts. A pair is a row and one of its experts.

Pairs are sorted by expert, so that each expert's weights are read once, by the ordinary product.
That treats each row by itself, so a row's result does not depend on how the others were routed.
"""

import math

from backends.cpu.arguments import (
    QUANT_GROUP,
    QUANT_GROUP_BYTES,
    ROW_BLOCK,
    CombineArgs,
    ExpertBlock,
    ExpertLinearArgs,
    GatherArgs,
    LinearArgs,
    QuantisePairsArgs,
    RouteArgs,
    SortPairsArgs,
)
from backends.cpu.kernels.memory import floats, inline, integers, reader, record_writer
from backends.cpu.kernels.quantise import quantise_run
from backends.cpu.kernels.rows import sigmoid
from backends.cpu.kernels.shares import columns_of, share_of, task_range
from backends.cpu.kernels.softmax import softmax
from backends.cpu.kernels.vectors import load, splat, store
from backends.cpu.kernels.worker_loop import call_kernel
from backends.cpu.target import LANES

BLOCK_BYTES = 8 * len(ExpertBlock._fields)

read_route = reader(RouteArgs)
read_sort = reader(SortPairsArgs)
read_gather = reader(GatherArgs)
read_quantise = reader(QuantisePairsArgs)
read_expert_linear = reader(ExpertLinearArgs)
read_combine = reader(CombineArgs)
read_block = reader(ExpertBlock)
write_block = record_writer(ExpertBlock)
write_linear = record_writer(LinearArgs)


def route(record: int, task: int, tasks: int, thread: int) -> None:
    args = read_route(record)
    scores = args.scratch + 2 * thread * args.scratch_stride
    ranked = floats(scores + args.scratch_stride)
    first, end = task_range(args.rows, task, tasks)
    for row in range(first, end):
        total = write_scores(args, args.logits + row * args.logits_stride, scores)
        for expert in range(args.experts):
            ranked[expert] = floats(scores)[expert] / total
            if args.selection_bias:
                ranked[expert] += floats(args.selection_bias)[expert]

        chosen = integers(args.chosen + 8 * row * args.top_k)
        chosen_total = 0.0
        for rank in range(args.top_k):
            best = 0
            for expert in range(1, args.experts):
                if ranked[expert] > ranked[best]:
                    best = expert
            ranked[best] = -math.inf
            chosen[rank] = best
            chosen_total += floats(scores)[best]

        divisor = chosen_total if args.normalise else total
        for rank in range(args.top_k):
            weight = floats(scores)[chosen[rank]] / divisor
            if args.scales:
                weight *= floats(args.scales)[chosen[rank]]
            floats(args.weights)[row * args.top_k + rank] = weight


@inline
def write_scores(args: RouteArgs, logits: int, scores: int) -> float:
    """Returns what they are still to be divided by."""
    for i in range(0, args.experts, LANES):
        store(scores, i, sigmoid(load(logits, i)) if args.sigmoid else load(logits, i))
    if args.sigmoid:
        return 1.0
    total: float = softmax(scores, 0, args.experts, 0, args.experts, -math.inf)[1]
    return total


def sort_pairs(record: int, task: int, tasks: int, thread: int) -> None:
    args = read_sort(record)
    chosen = integers(args.chosen)
    counters = integers(args.counters)
    for expert in range(args.experts):
        counters[expert] = 0
    for pair in range(args.pairs):
        counters[chosen[pair]] += 1

    start = 0
    blocks = 0
    for expert in range(args.experts):
        end = start + counters[expert]
        for first in range(start, end, ROW_BLOCK):
            block = ExpertBlock(expert, first, min(ROW_BLOCK, end - first))
            write_block(args.blocks + blocks * BLOCK_BYTES, block)
            blocks += 1
        counters[expert] = start  # from now on, its next free place
        start = end
    for unused in range(blocks, args.max_blocks):
        write_block(args.blocks + unused * BLOCK_BYTES, ExpertBlock(0, 0, 0))

    for pair in range(args.pairs):
        integers(args.places)[pair] = counters[chosen[pair]]
        counters[chosen[pair]] += 1


def gather(record: int, task: int, tasks: int, thread: int) -> None:
    args = read_gather(record)
    first, end = task_range(args.rows * args.top_k, task, tasks)
    for pair in range(first, end):
        x = args.x + pair // args.top_k * args.x_stride
        out = args.out + integers(args.places)[pair] * args.out_stride
        for i in range(0, args.width, LANES):
            store(out, i, load(x, i))


def quantise_pairs(record: int, task: int, tasks: int, thread: int) -> None:
    args = read_quantise(record)
    block = read_block(args.blocks + task * BLOCK_BYTES)
    runs = args.width // QUANT_GROUP
    for row in range(block.rows):
        x = args.x + (block.start + row) * args.x_stride
        for run in range(runs):
            out = args.out + (block.start * runs + run * block.rows + row) * QUANT_GROUP_BYTES
            quantise_run(x + 4 * QUANT_GROUP * run, out, 0, args.zero, args.group)


def expert_linear(record: int, task: int, tasks: int, thread: int) -> None:
    args = read_expert_linear(record)
    block = read_block(args.blocks + task // args.tasks_per_block * BLOCK_BYTES)
    if block.rows == 0:
        return
    product = LinearArgs(
        rows=block.rows,
        depth=args.depth,
        x=args.x + block.start * args.x_stride,
        x_stride=args.x_stride,
        remainders=0,
        out=args.out + block.start * args.out_stride,
        out_stride=args.out_stride,
        weights=args.weights + block.expert * args.panels * args.panel_bytes,
        panels=args.panels,
        panel_bytes=args.panel_bytes,
        bias=args.bias + 4 * block.expert * args.outputs if args.bias else 0,
        residual=0,
        residual_stride=0,
        runs=args.tasks_per_block,
    )
    own_record = args.scratch + thread * args.scratch_stride
    write_linear(own_record, product)
    call_kernel(args.kernel, own_record, task % args.tasks_per_block, args.tasks_per_block, thread)


def combine(record: int, task: int, tasks: int, thread: int) -> None:
    """Adds up each row's experts, the best first."""
    args = read_combine(record)
    share = share_of(args.rows, args.width, task, tasks)
    for row in range(share.first_row, share.end_row):
        start, end = columns_of(share, row, args.width)
        for i in range(start, end, LANES):
            total = splat(0)
            for pair in range(row * args.top_k, (row + 1) * args.top_k):
                x = args.x + integers(args.places)[pair] * args.x_stride
                total = total + splat(floats(args.weights)[pair]) * load(x, i)
            if args.residual:
                total = total + load(args.residual + row * args.residual_stride, i)
            store(args.out + row * args.out_stride, i, total)
