"""What each kernel is told. Python writes these records, and the kernels read them.

Every field takes eight bytes. Buffers are addresses, with 0 for none; strides are in bytes.
A row of floats is followed by padding, so whole vectors and panels may run past its end.
"""

from typing import NamedTuple

ACTIVATIONS = ("silu", "gelu_tanh", "relu", "sigmoid", "identity", "gelu")
ROW_BLOCK = 64  # rows that stay in the second-level cache while the panels pass
WIDE_TILE_ROWS = 6
DEPTH_SLICE = 384  # of a blocked product
SPLIT = 256  # positions that attention takes at a time
ENCODER_QUERIES = 64  # in a block of attention with no cache
ENCODER_KEYS = 48  # whose scores stay in the first-level cache
# Before an integer product, each 32 activations of a row become a record: their 8-bit codes, and
# for each group its scale and what the weights' zero or offset takes off its sum.
QUANT_GROUP = 32
QUANT_GROUP_BYTES = 48
COUNTER_BYTES = 128  # an instruction's two counters have a cache line each
STOP = -1  # in place of a program, it ends a pool's threads


class PoolArgs(NamedTuple):
    """What the threads of a pool share. Each counter has COUNTER_BYTES to itself."""

    threads: int
    current: int  # a counter that holds the address of the ProgramArgs to run, 0, or STOP
    # A counter for each thread, of the wake-ups that it has still to take; -1 while it sleeps.
    wake_ups: int
    held: int  # for each thread, the address of the ProgramArgs that it may be reading
    locks: int  # for each thread, the lock on which it sleeps
    # C functions
    acquire_lock: int
    release_lock: int
    yield_thread: int


class ProgramArgs(NamedTuple):
    tape: int
    instructions: int
    counters: int


class Instruction(NamedTuple):
    """On the tape, the kernel's own record follows."""

    kernel: int
    tasks: int
    record_bytes: int


class RmsNormArgs(NamedTuple):
    rows: int
    runs: int  # in a row
    width: int  # of a run
    x: int
    x_stride: int
    out: int
    out_stride: int
    weight: int
    epsilon: float


class LayerNormArgs(NamedTuple):
    rows: int
    width: int
    x: int
    x_stride: int
    out: int
    out_stride: int
    weight: int
    bias: int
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
    # With a limit, the activation is gpt-oss's clamped SwiGLU.
    alpha: float = 0.0
    limit: float = 0.0


class GateArgs(NamedTuple):
    rows: int
    width: int
    x: int
    x_stride: int
    gates: int
    gates_stride: int
    run: int  # columns for each gate
    out: int
    out_stride: int
    activation: int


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


class ClampArgs(NamedTuple):
    rows: int
    width: int
    x: int
    x_stride: int
    out: int
    out_stride: int
    low: float
    high: float


class TopLogitsArgs(NamedTuple):
    """A task takes one row."""

    width: int
    x: int
    x_stride: int
    ranked: int  # how many
    ids: int  # [rows, ranked] of integers: largest logit first, and of equal ones the lowest id
    logits: int  # [rows, ranked]
    totals: int  # for each row, the sum of exp(logit - largest)


class QuantiseArgs(NamedTuple):
    """The output is [row block, run, row] of records. The blocks share the tasks equally."""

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
    runs: int  # of panels; each share of the rows has a task for each


class BlockedLinearArgs(NamedTuple):
    rows: int
    depth: int
    x: int
    x_stride: int
    out: int
    out_stride: int
    weights: int
    panels: int
    panel_bytes: int
    bias: int
    residual: int
    residual_stride: int
    is_bfloat16: int
    runs: int  # of panels; each block of rows has a task for each
    scratch: int  # for each thread, a slice of a tile's weights as float32
    scratch_stride: int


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
    slot_mapping: int  # a KvSlot for each row, or 0 if attention does the writing
    layer_offset: int  # within a page
    head_bytes: int
    key_panel_bytes: int
    query_norm: int
    key_norm: int
    value_norm: int
    epsilon: float
    cos_sin: int  # [rows, 2, pairs]
    pairs: int
    query_scales: int  # one for each row


class QueryBlock(NamedTuple):
    """Neighbouring rows of one span, which attend together."""

    row: int
    rows: int
    position: int
    pages: int  # the addresses of the cache's pages
    length: int  # positions in the cache
    bidirectional: int = 0  # as its segment is


class AttentionArgs(NamedTuple):
    """There are `parts` tasks for each block and key head. `merge_splits` has one for each."""

    x: int
    x_stride: int
    out: int
    out_stride: int
    heads: int
    key_heads: int
    dim: int
    padded_dim: int
    partial_bytes: int  # of one query's result over some splits
    blocks: int
    layer_offset: int
    head_bytes: int
    key_panel_bytes: int
    scale: float
    lookahead: int  # how many later positions a query sees
    bidirectional_lookahead: int  # and in a bidirectional block
    window: int  # 0 for none
    position_bias: int
    reach: int
    sinks: int
    writes: int  # each task first writes its block's keys and values, which x holds as well
    scratch: int  # for each thread and query: the query, two partial results, and its scores
    scratch_rows: int
    scratch_stride: int
    parts: int
    partials: int  # with several parts: for each row and head, a partial result for each split
    partials_stride: int


class EncoderBlock(NamedTuple):
    """At most ENCODER_QUERIES neighbouring rows of one segment."""

    row: int
    rows: int
    position: int
    length: int  # of the segment


class EncoderAttentionArgs(NamedTuple):
    """There is a task for each query head and block."""

    x: int
    x_stride: int
    out: int
    out_stride: int
    heads: int
    key_heads: int
    dim: int
    blocks: int
    scale: float
    lookback: int  # how many earlier positions a query sees
    lookahead: int
    # For each thread, rows with a float for each query: the top score, the weights' total, and
    # then the queries, the results and the scores.
    scratch: int
    scratch_stride: int


class RouteArgs(NamedTuple):
    rows: int
    experts: int
    top_k: int
    logits: int
    logits_stride: int
    sigmoid: int
    normalise: int
    selection_bias: int
    scales: int
    chosen: int  # [rows, top_k] of integers
    weights: int  # and of floats
    scratch: int  # two rows for each thread
    scratch_stride: int


class ExpertBlock(NamedTuple):
    """At most ROW_BLOCK neighbouring pairs of one expert, once they are sorted."""

    expert: int
    start: int
    rows: int


class SortPairsArgs(NamedTuple):
    pairs: int
    experts: int
    chosen: int
    counters: int  # scratch, for each expert
    places: int  # for each pair, where it is once they are sorted
    blocks: int  # those that are not needed get no rows
    max_blocks: int


class GatherArgs(NamedTuple):
    """Copies each row to the places of its pairs."""

    rows: int
    top_k: int
    width: int
    x: int
    x_stride: int
    out: int
    out_stride: int
    places: int


class QuantisePairsArgs(NamedTuple):
    """As QuantiseArgs, with a task for each ExpertBlock."""

    blocks: int
    width: int
    x: int
    x_stride: int
    out: int
    zero: int
    group: int


class ExpertLinearArgs(NamedTuple):
    """Calls `kernel` with the LinearArgs of each ExpertBlock."""

    kernel: int
    blocks: int
    tasks_per_block: int
    depth: int
    x: int
    x_stride: int
    out: int
    out_stride: int
    outputs: int  # of one expert
    weights: int
    panels: int  # of one expert
    panel_bytes: int
    bias: int
    scratch: int  # a record for each thread
    scratch_stride: int


class CombineArgs(NamedTuple):
    rows: int
    top_k: int
    width: int
    x: int
    x_stride: int
    out: int
    out_stride: int
    places: int
    weights: int
    residual: int
    residual_stride: int


class StateSegment(NamedTuple):
    """A span's rows and its recurrent state. The records below give offsets within a state."""

    row: int
    rows: int
    position: int
    state_start: int
    state_end: int
    state: int


class ConvolveArgs(NamedTuple):
    segments: int
    segment_count: int
    width: int
    x: int
    x_stride: int
    out: int
    out_stride: int
    taps: int
    weight: int
    bias: int
    activation: int
    history: int
    history_length: int


class StoreRingArgs(NamedTuple):
    """Keeps the rows from `reach` positions before the state's end. A task takes one segment."""

    segments: int
    width: int
    x: int
    x_stride: int
    ring: int
    ring_stride: int
    length: int
    reach: int


class DeltaRuleArgs(NamedTuple):
    segments: int
    qkv: int
    qkv_stride: int
    ba: int
    ba_stride: int
    out: int
    out_stride: int
    key_heads: int
    value_heads: int
    key_dim: int
    value_dim: int
    tiled: int
    epsilon: float
    decay_rates: int
    time_bias: int
    state: int
    journal: int
    journal_length: int
    journal_stride: int
    scratch: int  # for each thread: a head's state, and a row of its results
    scratch_stride: int
