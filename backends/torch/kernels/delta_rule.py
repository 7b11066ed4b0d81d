"""The gated delta rule, for all segments of a pass.

A program holds some columns of a head's state in registers, and takes in one position at a time.
One loop serves replayed, settled and tentative positions, so no chunking changes a bit.

Many programs replay the same queries and keys from the journal, and none knows when the others
have done so. So the journal is written by a second launch.
"""

import torch
import triton
import triton.language as tl

from backends.ops.protocol import DeltaRule
from backends.torch.kernels.activations import sigmoid, softplus
from backends.torch.kernels.gpu import Gpu
from backends.torch.kernels.primitives import INTERPRETED, load_sum
from backends.torch.kernels.states import has_state, load_tile

NORM_EPSILON = tl.constexpr(DeltaRule.NORM_EPSILON)
STATE_FLOATS = 1024  # for each warp; the fewer, the sooner it is through a position


def delta_rule(
    gpu: Gpu,
    qkv: torch.Tensor,
    ba: torch.Tensor,
    rule: DeltaRule[torch.Tensor],
    segments: torch.Tensor,
) -> torch.Tensor:
    """`qkv` has one part, in float32."""
    _, rows, qkv_width = qkv.shape
    journal_rows, journal_width = rule.journal.shape
    inputs = {
        "qkv": qkv,
        "ba": ba,
        "segments": segments,
        "ba_parts": len(ba),
        "rows": rows,
        "ba_stride": ba.stride(1),
        "journal_offset": rule.journal.offset,
        "QKV_WIDTH": qkv_width,
        "JOURNAL_ROWS": journal_rows,
        "JOURNAL_WIDTH": journal_width,
    }
    out = gpu.empty(1, rows, rule.value_heads * rule.value_dim, dtype=torch.float32)
    padded_key_dim = triton.next_power_of_2(rule.key_dim)
    heads = 1
    columns = min(STATE_FLOATS // padded_key_dim, triton.next_power_of_2(rule.value_dim))
    if INTERPRETED:  # it pays for each program
        heads = 8
        columns = 32
    gpu.launch(
        _delta_rule,
        (len(segments), triton.cdiv(rule.value_dim, columns), triton.cdiv(rule.value_heads, heads)),
        **inputs,
        decay_rates=rule.decay_rates,
        time_bias=rule.time_bias,
        out=out,
        state_offset=rule.state.offset,
        TILED=rule.tiled,
        KEY_HEADS=rule.key_heads,
        VALUE_HEADS=rule.value_heads,
        KEY_DIM=rule.key_dim,
        PADDED_KEY_DIM=padded_key_dim,
        VALUE_DIM=rule.value_dim,
        HEADS=heads,
        COLUMNS=columns,
        num_warps=1,  # each position waits for two sums, and one warp needs no barriers for them
    )
    columns = 512 if INTERPRETED else 64
    grid = (len(segments), triton.cdiv(journal_width, columns))
    gpu.launch(_write_journal, grid, **inputs, COLUMNS=columns)
    return out


@triton.jit(do_not_specialize=["ba_parts", "rows"])
def _delta_rule(
    qkv: tl.tensor,
    ba: tl.tensor,
    segments: tl.tensor,
    decay_rates: tl.tensor,
    time_bias: tl.tensor,
    out: tl.tensor,
    ba_parts: tl.tensor,
    rows: tl.tensor,
    ba_stride: tl.tensor,
    state_offset: tl.tensor,
    journal_offset: tl.tensor,
    QKV_WIDTH: tl.constexpr,
    JOURNAL_ROWS: tl.constexpr,
    JOURNAL_WIDTH: tl.constexpr,
    TILED: tl.constexpr,
    KEY_HEADS: tl.constexpr,
    VALUE_HEADS: tl.constexpr,
    KEY_DIM: tl.constexpr,
    PADDED_KEY_DIM: tl.constexpr,
    VALUE_DIM: tl.constexpr,
    HEADS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    arrays, row_zero, position, end, state_start, state_end, _ = load_tile(segments)
    # Everything is [heads, key elements, value elements], or 1 along some of those.
    head = tl.program_id(2) * HEADS + tl.arange(0, HEADS)[:, None, None]
    element = tl.arange(0, PADDED_KEY_DIM)[None, :, None]
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, None, :]
    is_head = head < VALUE_HEADS
    is_key = is_head & (element < KEY_DIM)
    is_value = is_head & (column < VALUE_DIM)
    key_head = head % KEY_HEADS if TILED else head // (VALUE_HEADS // KEY_HEADS)
    query_columns = key_head * KEY_DIM + element
    key_columns = query_columns + KEY_HEADS * KEY_DIM
    value_columns = 2 * KEY_HEADS * KEY_DIM + head * VALUE_DIM + column
    results = out + head * VALUE_DIM + column

    if not has_state(segments):
        for at in range(end):
            tl.store(results + (row_zero + at) * (VALUE_HEADS * VALUE_DIM), 0.0, is_value)
        return

    rate = tl.load(decay_rates + head, is_head, 0.0)
    bias = tl.load(time_bias + head, is_head, 0.0)
    held = arrays + state_offset + (head * KEY_DIM + element) * VALUE_DIM + column
    state = tl.load(held, is_key & is_value & (state_start > 0), 0.0)
    for at in range(state_start, end):
        row = row_zero + at
        if at < position:
            inputs = arrays + journal_offset + at % JOURNAL_ROWS * JOURNAL_WIDTH
            b = tl.load(inputs + QKV_WIDTH + head, is_head, 0.0)
            a = tl.load(inputs + QKV_WIDTH + VALUE_HEADS + head, is_head, 0.0)
        else:
            inputs = qkv + row * QKV_WIDTH
            own_ba = ba + row * ba_stride + head
            b = load_sum(own_ba, is_head, ba_parts, rows, ba_stride)
            a = load_sum(own_ba + VALUE_HEADS, is_head, ba_parts, rows, ba_stride)
        query = _unit(tl.load(inputs + query_columns, is_key, 0.0))
        key = _unit(tl.load(inputs + key_columns, is_key, 0.0))
        value = tl.load(inputs + value_columns, is_value, 0.0)

        state *= tl.exp(rate * softplus(a + bias))
        state += key * (sigmoid(b) * (value - tl.sum(key * state, 1, keep_dims=True)))
        result = tl.sum(query * state, 1, keep_dims=True) * KEY_DIM**-0.5
        tl.store(results + row * (VALUE_HEADS * VALUE_DIM), result, is_value & (at >= position))
        if at + 1 == state_end:
            tl.store(held, state, is_key & is_value)


@triton.jit
def _unit(x: tl.tensor) -> tl.tensor:
    return x * tl.rsqrt(tl.sum(x * x, 1, keep_dims=True) + NORM_EPSILON)


@triton.jit(do_not_specialize=["ba_parts", "rows"])
def _write_journal(
    qkv: tl.tensor,
    ba: tl.tensor,
    segments: tl.tensor,
    ba_parts: tl.tensor,
    rows: tl.tensor,
    ba_stride: tl.tensor,
    journal_offset: tl.tensor,
    QKV_WIDTH: tl.constexpr,
    JOURNAL_ROWS: tl.constexpr,
    JOURNAL_WIDTH: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    arrays, row_zero, position, end, _, state_end, _ = load_tile(segments)
    kept = tl.maximum(position, state_end) + tl.arange(0, JOURNAL_ROWS)[:, None]
    row = row_zero + kept
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    mask = has_state(segments) & (kept < end) & (column < JOURNAL_WIDTH)
    is_qkv = column < QKV_WIDTH
    from_qkv = tl.load(qkv + row * QKV_WIDTH + column, mask & is_qkv, 0.0)
    own_ba = ba + row * ba_stride + column - QKV_WIDTH
    from_ba = load_sum(own_ba, mask & ~is_qkv, ba_parts, rows, ba_stride)
    journal_rows = arrays + journal_offset + kept % JOURNAL_ROWS * JOURNAL_WIDTH
    tl.store(journal_rows + column, tl.where(is_qkv, from_qkv, from_ba), mask)
