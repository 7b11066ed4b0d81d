"""Records attention that has no cache, for which no keys or values need to be copied."""

from backends.cpu.arguments import ENCODER_KEYS, ENCODER_QUERIES, EncoderAttentionArgs
from backends.cpu.buffers import CpuVector
from backends.cpu.program import Tape, TapeRows
from backends.cpu.tables import BatchShape, EncoderBlocks
from backends.cpu.target import LANES, round_up
from backends.ops.protocol import Attention


def needs_pages(attention: Attention[CpuVector]) -> bool:
    """Only the paged kernel knows T5's position bias, sinks, and pictures among causal text."""
    extras = (attention.position_bias, attention.sinks, attention.sees_whole_picture)
    return attention.cache is not None or any(extras)


def record_encoder_attention(
    tape: Tape,
    kernel: int,
    threads: int,
    batch: BatchShape,
    qkv: TapeRows,
    attention: Attention[CpuVector],
) -> TapeRows:
    heads = attention.heads
    out = tape.rows(qkv.count, heads.query_heads * heads.dim)
    scratch_rows = 2 + 2 * round_up(heads.dim, LANES) + ENCODER_KEYS
    scratch = tape.rows(threads, scratch_rows * ENCODER_QUERIES)
    record = EncoderAttentionArgs(
        x=qkv.address,
        x_stride=qkv.stride,
        out=out.address,
        out_stride=out.stride,
        heads=heads.query_heads,
        key_heads=heads.kv_heads,
        dim=heads.dim,
        blocks=tape.table(EncoderBlocks()),
        scale=float(attention.scale),
        lookback=attention.window - 1 if attention.window else batch.longest,
        lookahead=min(attention.lookahead(bidirectional=False), batch.longest),
        scratch=scratch.address,
        scratch_stride=scratch.stride,
    )
    tape.add(kernel, batch.encoder_blocks * heads.query_heads, record)
    return out
