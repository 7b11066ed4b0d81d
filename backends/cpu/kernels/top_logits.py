"""All that logprobs need of a row of logits: its largest few, and the softmax's denominator."""

import math

from backends.cpu.arguments import TopLogitsArgs
from backends.cpu.kernels.memory import floats, inline, integers, reader
from backends.cpu.kernels.vectors import (
    exp,
    load,
    mask_lanes,
    maximum,
    reduce_max,
    reduce_sum,
    splat,
)
from backends.cpu.target import LANES

RUN = 4 * LANES  # logits that one comparison rules out

read_top_logits = reader(TopLogitsArgs)


def top_logits(record: int, task: int, tasks: int, thread: int) -> None:
    args = read_top_logits(record)
    x = args.x + task * args.x_stride
    ids = args.ids + 8 * task * args.ranked
    best = args.logits + 4 * task * args.ranked
    for place in range(args.ranked):
        insert(ids, best, place, place, floats(x)[place])
    last = args.ranked - 1
    for start in range(args.ranked, args.width, RUN):
        if start + RUN > args.width or largest_of_run(x, start) > floats(best)[last]:
            for token in range(start, min(start + RUN, args.width)):
                if floats(x)[token] > floats(best)[last]:
                    insert(ids, best, last, token, floats(x)[token])

    largest = splat(floats(best)[0])
    whole = args.width - args.width % LANES
    sums = exp(mask_lanes(load(x, whole), 0, args.width - whole, -math.inf) - largest)
    for i in range(0, whole, LANES):
        sums = sums + exp(load(x, i) - largest)
    floats(args.totals)[task] = reduce_sum(sums)


@inline
def largest_of_run(x: int, start: int) -> float:
    top = load(x, start)
    for i in range(LANES, RUN, LANES):
        top = maximum(top, load(x, start + i))
    largest: float = reduce_max(top)
    return largest


@inline
def insert(ids: int, best: int, place: int, token: int, logit: float) -> None:
    """Overwrites `place`, and keeps all up to there in order."""
    while place > 0 and floats(best)[place - 1] < logit:
        floats(best)[place] = floats(best)[place - 1]
        integers(ids)[place] = integers(ids)[place - 1]
        place -= 1
    floats(best)[place] = logit
    integers(ids)[place] = token
