"""What each kernel is told. Python writes these records, and the kernels read them.

Every field takes eight bytes. Buffers are addresses, with 0 for none; strides are in bytes.
A row of floats is followed by padding, so whole vectors and panels may run past its end.
"""

from typing import NamedTuple

ACTIVATIONS = ("silu", "gelu_tanh", "relu")
ROW_BLOCK = 64  # rows that stay in the second-level cache while the panels pass
# Before an integer product, each 32 activations of a row become a record: their 8-bit codes, their
# scale, their sum, and what the weights' zero takes off each group's sum.
QUANT_GROUP = 32
QUANT_GROUP_BYTES = 48
COUNTER_BYTES = 128  # an instruction's two counters have a cache line each


class ProgramArgs(NamedTuple):
    tape: int
    instructions: int
    counters: int
    yield_thread: int  # a C function that gives up the core


class Instruction(NamedTuple):
    """On the tape, the kernel's own record follows."""

    kernel: int
    tasks: int
    record_bytes: int


class RmsNormArgs(NamedTuple):
    rows: int
    width: int
    x: int
    x_stride: int
    out: int
    out_stride: int
    weight: int
    epsilon: float


class ActivateArgs(NamedTuple):
    rows: int
    width: int  # of the output
    x: int
    x_stride: int
    out: int
    out_stride: int
    activation: int  # an index into ACTIVATIONS
    gated: int


class AddArgs(NamedTuple):
    """out = x + scale * y, or without an x, scale * y."""

    rows: int
    width: int
    x: int
    x_stride: int
    y: int
    y_stride: int
    out: int
    out_stride: int
    scale: float


class SoftcapArgs(NamedTuple):
    rows: int
    width: int
    x: int
    x_stride: int
    out: int
    out_stride: int
    cap: float


class QuantiseArgs(NamedTuple):
    """The output is [row block, run, row] of records."""

    rows: int
    width: int
    x: int
    x_stride: int
    out: int
    remainders: int  # as `out`, for what the rounding left over
    zero: int
    group: int


class LinearArgs(NamedTuple):
    rows: int
    depth: int
    x: int
    x_stride: int
    remainders: int  # a second x, whose product is added
    out: int
    out_stride: int
    weights: int
    panels: int
    panel_bytes: int
    bias: int
    residual: int
    residual_stride: int


class KvSlot(NamedTuple):
    """Where one row's key and value go."""

    page: int
    slot: int


class WriteKvArgs(NamedTuple):
    """A row holds `heads` queries, then `key_heads` keys, then as many values."""

    rows: int
    x: int
    x_stride: int
    heads: int
    key_heads: int
    dim: int
    slot_mapping: int  # a KvSlot for each row
    layer_offset: int  # within a page
    head_bytes: int
    query_norm: int
    key_norm: int
    epsilon: float
    cos_sin: int  # [rows, 2, pairs]
    pairs: int


class QueryBlock(NamedTuple):
    """Neighbouring rows of one span, which attend together."""

    row: int
    rows: int
    position: int
    pages: int  # the addresses of the cache's pages
    length: int  # positions in the cache


class AttentionArgs(NamedTuple):
    """There is a task for each block and key head."""

    x: int
    x_stride: int
    out: int
    out_stride: int
    heads: int
    key_heads: int
    dim: int
    blocks: int
    layer_offset: int
    head_bytes: int
    scale: float
    causal: int
    window: int  # 0 for none
    position_bias: int
    reach: int
    scratch: int  # for each thread and query: the query, its result, its total, its scores
    scratch_rows: int
    scratch_stride: int
