"""Replaces each byte of a vector, a code from 0 to 15, by that entry of a table."""

from collections.abc import Sequence

from llvmlite import ir

from backends.cpu.kernels.emit import I8, I32, Emitter, filled
from backends.cpu.target import Target

TABLE_BYTES = 16


def look_up(builder: Emitter, target: Target, table: Sequence[int], words: ir.Value) -> ir.Value:
    count = 4 * words.type.count
    codes = builder.bitcast(words, ir.VectorType(I8, count))
    if target.has("avx2"):  # each 16 bytes of the register pick from a table of their own
        shuffle = "x86.avx2.pshuf.b" if count == 32 else "x86.avx512.pshuf.b.512"
        tables = codes.type(list(table) * (count // TABLE_BYTES))
        values = builder.llvm(shuffle, codes.type, tables, codes)
    elif target.has("neon") or target.has("dotprod"):
        values = _by_halves(builder, "aarch64.neon.tbl1.v16i8", table, codes)
    elif target.has("ssse3"):
        values = _by_halves(builder, "x86.ssse3.pshuf.b.128", table, codes)
    else:
        values = _by_selects(builder, table, codes)
    return builder.bitcast(values, words.type)


def _by_halves(builder: Emitter, shuffle: str, table: Sequence[int], codes: ir.Value) -> ir.Value:
    """32 codes take two steps where a register holds 16 bytes."""
    register = ir.VectorType(I8, TABLE_BYTES)
    halves = []
    for first in (0, TABLE_BYTES):
        half = builder.pick_lanes(codes, range(first, first + TABLE_BYTES))
        halves.append(builder.llvm(shuffle, register, register(list(table)), half))
    count = codes.type.count
    return builder.shuffle_vector(*halves, ir.VectorType(I32, count)(list(range(count))))


def _by_selects(builder: Emitter, table: Sequence[int], codes: ir.Value) -> ir.Value:
    """Each bit of the code halves the candidates."""
    candidates = [filled(codes.type, value) for value in table]
    for bit in (1, 2, 4, 8):
        masked = builder.and_(codes, filled(codes.type, bit))
        is_set = builder.icmp_unsigned("!=", masked, filled(codes.type, 0))
        pairs = zip(candidates[::2], candidates[1::2], strict=True)
        candidates = [builder.select(is_set, odd, even) for even, odd in pairs]
    return candidates[0]
