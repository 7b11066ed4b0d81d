"""Paged attention for all segments of a pass: one launch, and one more that merges its splits.

Keys are dealt out by position, 256 at a time, to 16 splits. A query so meets the same keys in the
same order in a prompt's chunk as in decoding, where the splits keep the card busy. Keys that a
query cannot see leave its sums exactly as they were.

An encoder's segment is always whole, and its queries keep the card busy. So it has one split, and
needs no merge.
"""

import math

import torch
import triton
import triton.language as tl

from backends.cache.kinds import PAGE
from backends.ops.protocol import Attention
from backends.torch.kernels.gpu import Gpu
from backends.torch.kernels.primitives import INTERPRETED, dot, indices, rows_per_program
from backends.torch.kernels.tables import TILE_FIELDS, UNLIMITED

SPLIT_KEYS = tl.constexpr(256)
MAX_SPLITS = tl.constexpr(16)
LOG2_E = tl.constexpr(math.log2(math.e))
NO_SCORE = tl.constexpr(-(2.0**100))  # finite, so that two of them have a difference


def attend(
    gpu: Gpu,
    queries: torch.Tensor,
    attention: Attention[torch.Tensor],
    tiles: torch.Tensor,
    pages: torch.Tensor,
    max_keys: int,
) -> torch.Tensor:
    rows, query_heads, dim = queries.shape
    kv_heads = attention.heads.kv_heads
    padded_dim = max(triton.next_power_of_2(dim), 16)
    needs_merge = attention.cache is not None or attention.sinks is not None
    max_splits = MAX_SPLITS.value if needs_merge else 1
    splits = min(triton.cdiv(max_keys, SPLIT_KEYS.value), max_splits)
    partial_outputs = gpu.empty(rows * query_heads, splits, dim)
    logsumexps = gpu.empty(rows * query_heads, splits, dtype=torch.float32)
    bias = attention.position_bias
    gpu.launch(
        _attend,
        (len(tiles), kv_heads, splits),
        queries=queries,
        tiles=tiles,
        pages=pages,
        bias=bias,
        partial_outputs=partial_outputs,
        logsumexps=logsumexps,
        layer=attention.cache.index if attention.cache else 0,
        kv_heads=kv_heads,
        group_size=query_heads // kv_heads,
        splits=splits,
        window=attention.window or UNLIMITED,
        reach=0 if bias is None else bias.shape[1] // 2,
        scale=float(attention.scale),
        PAGE=PAGE,
        DIM=dim,
        PADDED_DIM=padded_dim,
        TILE_QUERIES=queries_per_tile(dim),
        KEYS=_block_keys(gpu, padded_dim, has_bias=bias is not None),
        SPLITS=max_splits,
        num_warps=4 if padded_dim <= 128 else 8,
        num_stages=1 if gpu.dtype == torch.float32 else 3,
        maxnreg=None if needs_merge or padded_dim > 32 else 255,  # left to choose, ptxas spills
    )
    if not needs_merge:
        return partial_outputs.view(1, rows, query_heads * dim)
    out = gpu.empty(1, rows, query_heads * dim)
    tile_queries = rows_per_program(padded_dim * MAX_SPLITS.value, 4096)
    gpu.launch(
        _merge,
        (triton.cdiv(len(partial_outputs), tile_queries),),
        partial_outputs=partial_outputs,
        logsumexps=logsumexps,
        sinks=attention.sinks,
        out=out,
        count=len(partial_outputs),
        splits=splits,
        DIM=dim,
        PADDED_DIM=padded_dim,
        SINKS=0 if attention.sinks is None else query_heads,
        QUERIES=tile_queries,
    )
    return out


def queries_per_tile(dim: int) -> int:
    """Their outputs must fit in the registers."""
    return 64 if dim <= 256 else 16


def _block_keys(gpu: Gpu, padded_dim: int, *, has_bias: bool) -> int:
    """As many as fit in the registers. It changes the bits, so it must not follow the batch."""
    if gpu.dtype == torch.float32:  # the interpreter has no registers, and pays for each block
        return 64 if INTERPRETED else 16
    if padded_dim > 256:
        return 16
    if has_bias and gpu.capability >= 120:  # Blackwell needs more registers for the same code
        return 16
    keys = 64 if padded_dim <= (128 if gpu.is_hopper else 64) else 32
    return keys // 2 if has_bias else keys


@triton.jit(do_not_specialize=["layer", "kv_heads", "group_size", "splits", "window", "reach"])
def _attend(
    queries: tl.tensor,
    tiles: tl.tensor,
    pages: tl.tensor,
    bias: tl.tensor,
    partial_outputs: tl.tensor,
    logsumexps: tl.tensor,
    layer: tl.tensor,
    kv_heads: tl.tensor,
    group_size: tl.tensor,
    splits: tl.tensor,
    window: tl.tensor,
    reach: tl.tensor,
    scale: tl.tensor,
    PAGE: tl.constexpr,
    DIM: tl.constexpr,
    PADDED_DIM: tl.constexpr,
    TILE_QUERIES: tl.constexpr,
    KEYS: tl.constexpr,
    SPLITS: tl.constexpr,
) -> None:
    kv_head = tl.program_id(1)
    split = tl.program_id(2)
    tile = tiles + tl.program_id(0) * TILE_FIELDS  # a `QueryTile`
    first_row = tl.load(tile)
    first_position = tl.load(tile + 1)
    member = tl.load(tile + 2) + tl.arange(0, TILE_QUERIES)
    is_query = member < tl.load(tile + 3)
    first_key = tl.load(tile + 4)
    key_stop = tl.load(tile + 5)
    own_pages = pages + tl.load(tile + 6)
    lookahead = tl.load(tile + 7)

    position = (first_position + member // group_size)[:, None]
    head = kv_head * group_size + member % group_size
    query = (first_row + member // group_size).to(tl.int64) * kv_heads * group_size + head
    column = tl.arange(0, PADDED_DIM)[None, :]
    query_mask = is_query[:, None] & (column < DIM)

    first_block = _blocks_before(first_key // KEYS, split, KEYS, SPLITS)
    block_stop = _blocks_before(tl.cdiv(key_stop, KEYS), split, KEYS, SPLITS)
    if SPLITS > 1 and first_block == block_stop:  # with no merge, a spare row needs its zeros
        tl.store(logsumexps + query * splits + split, NO_SCORE, is_query)
        return

    q = tl.load(queries + query[:, None] * DIM + column, query_mask, 0.0)
    running_max = tl.full((TILE_QUERIES,), NO_SCORE, tl.float32)
    running_sum = tl.zeros((TILE_QUERIES,), tl.float32)
    output = tl.zeros((TILE_QUERIES, PADDED_DIM), tl.float32)
    head_start = (layer * 2 * kv_heads + kv_head) * PAGE
    for block in range(first_block, block_stop):
        start = _block_start(block, split, KEYS, SPLITS)
        key = start + tl.arange(0, KEYS)
        address = tl.load(own_pages + start // PAGE)
        page = tl.multiple_of(address.to(queries.dtype), 16)
        offsets = (head_start + start % PAGE + tl.arange(0, KEYS))[:, None] * DIM + column
        # The rest of a page may hold anything, and even a weight of zero would let a NaN through.
        key_mask = ((key >= first_key) & (key < key_stop))[:, None] & (column < DIM)
        keys = tl.load(page + offsets, key_mask, 0.0)
        values = tl.load(page + kv_heads * PAGE * DIM + offsets, key_mask, 0.0)

        distance = key[None, :] - position
        scores = dot(q, keys.T, tl.zeros((TILE_QUERIES, KEYS), tl.float32)) * (scale * LOG2_E)
        if bias is not None:
            clipped = tl.minimum(tl.maximum(distance, -reach), reach)
            scores += tl.load(bias + head[:, None] * (2 * reach + 1) + reach + clipped) * LOG2_E
        visible = (key < key_stop)[None, :] & (distance <= lookahead) & (distance > -window)
        scores = tl.where(visible, scores, -float("inf"))

        new_max = tl.maximum(running_max, tl.max(scores, 1))
        rescale = tl.exp2(running_max - new_max)
        weights = tl.exp2(scores - new_max[:, None])
        running_sum = running_sum * rescale + tl.sum(weights, 1)
        output = dot(weights.to(q.dtype), values, output * rescale[:, None])
        running_max = new_max

    # A query that saw nothing keeps NO_SCORE as its logsumexp.
    running_sum = tl.where(running_sum == 0, 1.0, running_sum)
    slot = query * splits + split
    tl.store(logsumexps + slot, running_max + tl.log2(running_sum), is_query)
    output *= (1 / running_sum)[:, None]
    tl.store(partial_outputs + slot[:, None] * DIM + column, output.to(q.dtype), query_mask)


@triton.jit
def _blocks_before(
    block: tl.tensor, split: tl.tensor, KEYS: tl.constexpr, SPLITS: tl.constexpr
) -> tl.tensor:
    """How many of the blocks before this one are dealt to the split."""
    blocks_per_turn: tl.constexpr = SPLIT_KEYS // KEYS
    blocks_per_round: tl.constexpr = blocks_per_turn * SPLITS
    past_own_turn = block % blocks_per_round - split * blocks_per_turn
    in_last_round = tl.minimum(tl.maximum(past_own_turn, 0), blocks_per_turn)
    return block // blocks_per_round * blocks_per_turn + in_last_round


@triton.jit
def _block_start(
    index: tl.tensor, split: tl.tensor, KEYS: tl.constexpr, SPLITS: tl.constexpr
) -> tl.tensor:
    """The first key of one of the split's own blocks."""
    blocks_per_turn: tl.constexpr = SPLIT_KEYS // KEYS
    rounds = index // blocks_per_turn
    return (split + rounds * SPLITS) * SPLIT_KEYS + (index - rounds * blocks_per_turn) * KEYS


@triton.jit(do_not_specialize=["count", "splits"])
def _merge(
    partial_outputs: tl.tensor,
    logsumexps: tl.tensor,
    sinks: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    splits: tl.tensor,
    DIM: tl.constexpr,
    PADDED_DIM: tl.constexpr,
    SINKS: tl.constexpr,
    QUERIES: tl.constexpr,
) -> None:
    query = indices(0, QUERIES)[:, None, None]
    split = tl.arange(0, MAX_SPLITS)[None, :, None]
    column = tl.arange(0, PADDED_DIM)[None, None, :]
    slot = query * splits + split
    logsumexp = tl.load(logsumexps + slot, (query < count) & (split < splits), NO_SCORE)
    saw_keys = logsumexp != NO_SCORE
    output = tl.load(partial_outputs + slot * DIM + column, saw_keys & (column < DIM), 0.0)
    highest = tl.max(logsumexp, 1, keep_dims=True)
    if sinks is not None:
        sink = tl.load(sinks + query % SINKS) * LOG2_E
        highest = tl.maximum(highest, sink)
    weights = tl.exp2(logsumexp - highest)
    merged = tl.sum(weights * output.to(tl.float32), 1, keep_dims=True)
    total = tl.sum(weights, 1, keep_dims=True)
    if sinks is not None:
        total += tl.exp2(sink - highest)
    merged /= total
    result = merged.to(out.dtype.element_ty)
    tl.store(out + query * DIM + column, result, (query < count) & (column < DIM))
