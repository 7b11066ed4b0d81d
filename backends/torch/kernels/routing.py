"""Chooses each row's experts, and sorts the choices by expert, without the host.

A pair is a row and one of its experts. Its number is `row * top_k + rank`.
"""

import torch
import triton
import triton.language as tl

from backends.ops.protocol import Routing
from backends.torch.kernels.activations import sigmoid
from backends.torch.kernels.gpu import Gpu
from backends.torch.kernels.primitives import indices, load_sum, rows_per_program

GROUP_FIELDS = tl.constexpr(3)  # an expert, and a start and a stop among the sorted pairs
SCAN_PAIRS = tl.constexpr(1024)
LOWEST_SCORE = tl.constexpr(-(2.0**100))


def route(
    gpu: Gpu, logits: torch.Tensor, routing: Routing[torch.Tensor], spare_rows: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """[rows, top_k] each: the experts, best first, and their weights."""
    parts, rows, _ = logits.shape
    chosen = gpu.empty(rows, routing.top_k, dtype=torch.int32)
    weights = gpu.empty(rows, routing.top_k, dtype=torch.float32)
    padded_experts = triton.next_power_of_2(routing.experts)
    tile_rows = rows_per_program(padded_experts, 32)
    gpu.launch(
        _route,
        (triton.cdiv(rows, tile_rows),),
        logits=logits,
        selection_bias=routing.selection_bias,
        scales=routing.scales,
        spare_rows=spare_rows,
        chosen=chosen,
        weights=weights,
        parts=parts,
        rows=rows,
        stride=logits.stride(1),
        SOFTMAX=routing.scores == "softmax",
        NORMALISE=routing.normalise,
        EXPERTS=routing.experts,
        PADDED_EXPERTS=padded_experts,
        TOP_K=routing.top_k,
        PADDED_TOP_K=triton.next_power_of_2(routing.top_k),
        ROWS=tile_rows,
        num_warps=1,  # it is a chain of reductions, and one warp needs no barriers for them
    )
    return chosen, weights


def group_pairs(
    gpu: Gpu, chosen: torch.Tensor, experts: int, group_size: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """The pairs sorted by expert, and groups of them that have one expert. Some are empty."""
    pairs = chosen.numel()
    order = gpu.empty(pairs, dtype=torch.int32)
    group_count = min(pairs, pairs // group_size + experts)
    groups = gpu.empty(group_count, GROUP_FIELDS.value, dtype=torch.int32)
    gpu.launch(
        _group_pairs,
        (experts,),
        chosen=chosen,
        order=order,
        groups=groups,
        pairs=pairs,
        group_size=group_size,
    )
    return order, groups


@triton.jit(do_not_specialize=["parts", "rows"])
def _route(
    logits: tl.tensor,
    selection_bias: tl.tensor,
    scales: tl.tensor,
    spare_rows: tl.tensor,
    chosen: tl.tensor,
    weights: tl.tensor,
    parts: tl.tensor,
    rows: tl.tensor,
    stride: tl.tensor,
    SOFTMAX: tl.constexpr,
    NORMALISE: tl.constexpr,
    EXPERTS: tl.constexpr,
    PADDED_EXPERTS: tl.constexpr,
    TOP_K: tl.constexpr,
    PADDED_TOP_K: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    row = indices(0, ROWS)[:, None]
    expert = tl.arange(0, PADDED_EXPERTS)[None, :]
    is_expert = expert < EXPERTS
    # A graph's spare rows follow the first row, so that no further expert is read for them.
    source = tl.where(row < rows - tl.load(spare_rows), row, 0)
    scores = load_sum(logits + source * stride + expert, is_expert, parts, rows, stride)
    if SOFTMAX:
        scores = tl.where(is_expert, scores, -float("inf"))
        scores = tl.exp(scores - tl.max(scores, 1, keep_dims=True))
        scores /= tl.sum(scores, 1, keep_dims=True)
    else:
        scores = sigmoid(scores)

    ranked = scores
    if selection_bias is not None:
        ranked += tl.load(selection_bias + expert, is_expert, 0.0)
    # A NaN ranks last. So any row gets experts that exist, and passes the NaN on in its weights.
    ranked = tl.where(ranked > LOWEST_SCORE, ranked, LOWEST_SCORE)
    ranked = tl.where(is_expert, ranked, -float("inf"))

    rank = tl.arange(0, PADDED_TOP_K)[None, :]
    own_experts = tl.zeros((ROWS, PADDED_TOP_K), tl.int32)
    own_weights = tl.zeros((ROWS, PADDED_TOP_K), tl.float32)
    for turn in range(TOP_K):
        is_best = ranked == tl.max(ranked, 1, keep_dims=True)
        best = tl.min(tl.where(is_best, expert, EXPERTS - 1), 1, keep_dims=True)
        score = tl.sum(tl.where(expert == best, scores, 0.0), 1, keep_dims=True)
        own_experts = tl.where(rank == turn, best, own_experts)
        own_weights = tl.where(rank == turn, score, own_weights)
        ranked = tl.where(expert == best, -float("inf"), ranked)

    if NORMALISE:
        own_weights /= tl.sum(own_weights, 1, keep_dims=True)
    if scales is not None:
        own_weights *= tl.load(scales + own_experts)
    mask = (row < rows) & (rank < TOP_K)
    tl.store(chosen + row * TOP_K + rank, own_experts, mask)
    tl.store(weights + row * TOP_K + rank, own_weights, mask)


@triton.jit(do_not_specialize=["pairs", "group_size"])
def _group_pairs(
    chosen: tl.tensor, order: tl.tensor, groups: tl.tensor, pairs: tl.tensor, group_size: tl.tensor
) -> None:
    """Each expert counts the pairs before its own for itself, so no program waits for another."""
    expert = tl.program_id(0)
    start = 0
    for first in range(0, pairs, SCAN_PAIRS):
        pair = first + tl.arange(0, SCAN_PAIRS)
        start += tl.sum((tl.load(chosen + pair, pair < pairs, expert) < expert).to(tl.int32))

    stop = start
    for first in range(0, pairs, SCAN_PAIRS):
        pair = first + tl.arange(0, SCAN_PAIRS)
        is_own = tl.load(chosen + pair, pair < pairs, -1) == expert
        tl.store(order + stop + tl.cumsum(is_own.to(tl.int32), 0) - 1, pair, is_own)
        stop += tl.sum(is_own.to(tl.int32))

    first_group = _max_groups(start, expert, group_size)
    for group in range(first_group, _max_groups(stop, expert + 1, group_size)):
        group_start = start + (group - first_group) * group_size
        fields = groups + group * GROUP_FIELDS
        tl.store(fields, expert)
        tl.store(fields + 1, group_start)
        tl.store(fields + 2, tl.minimum(group_start + group_size, stop))


@triton.jit
def _max_groups(pairs: tl.tensor, experts: tl.tensor, group_size: tl.tensor) -> tl.tensor:
    """Of the first experts' pairs. Each further expert adds at least the groups that it needs."""
    return tl.minimum(pairs, pairs // group_size + experts)
