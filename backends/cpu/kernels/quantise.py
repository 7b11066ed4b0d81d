"""Rounds activations to 8 bits for the integer products. Each run of each row has its own scale."""

from llvmlite import ir
from numba import types

from backends.cpu.arguments import ROW_BLOCK, RUN, RUN_BYTES, Quantise
from backends.cpu.kernels.emit import F32, I8, I32, I64, Emitter, filled, instruction
from backends.cpu.kernels.memory import reader, share

SCALE_AT, SUM_AT, CORRECTIONS_AT = RUN, RUN + 4, RUN + 8
FLOATS, INTEGERS = ir.VectorType(F32, RUN), ir.VectorType(I32, RUN)

read_quantise = reader(Quantise)


@instruction(types.void, types.int64, types.int64, types.int64, types.int32, types.int64)
def quantise_run(
    e: Emitter, x: ir.Value, out: ir.Value, remainders: ir.Value, *form: ir.Value
) -> None:
    values = e.read(FLOATS, x)
    rounded = _write_record(e, values, out, *form)
    with e.if_then(e.icmp_signed("!=", remainders, I64(0))):
        _write_record(e, e.fsub(values, rounded), remainders, *form)


def _write_record(
    e: Emitter, values: ir.Value, out: ir.Value, zero: ir.Value, group: ir.Value
) -> ir.Value:
    """Returns the values that the record stands for."""
    # As integers, magnitudes keep their order and a NaN is the largest, so it is not lost.
    magnitudes = e.and_(e.bitcast(values, INTEGERS), filled(INTEGERS, 0x7FFFFFFF))
    largest = e.bitcast(e.llvm(f"vector.reduce.smax.v{RUN}i32", I32, magnitudes), F32)
    scale = e.fmul(e.larger(largest, F32(2.0**-100)), F32(1 / 127))
    rounder = filled(FLOATS, 1.5 * 2**23)  # adding it leaves the nearest integer in the low bits
    rounded = e.fadd(e.fmul(values, e.splat(e.fdiv(F32(1), scale), RUN)), rounder)
    codes = e.sub(e.bitcast(rounded, INTEGERS), e.bitcast(rounder, INTEGERS))

    halves = [e.pick_lanes(codes, list(range(at, at + RUN // 2))) for at in (0, RUN // 2)]
    first, second = (e.fold(half, e.add) for half in halves)
    whole = e.add(first, second)
    e.write(e.trunc(codes, ir.VectorType(I8, RUN)), out)
    e.write(scale, out, SCALE_AT)
    e.write(e.fmul(e.sitofp(whole, F32), e.fneg(scale)), out, SUM_AT)
    first = e.select(e.icmp_signed("==", group, I64(RUN)), whole, first)
    for index, total in enumerate((first, second)):
        e.write(e.mul(total, e.neg(zero)), out, CORRECTIONS_AT + 4 * index)
    return e.fmul(e.fsub(rounded, rounder), e.splat(scale, RUN))


def quantise(record: int, task: int, tasks: int, thread: int) -> None:
    a = read_quantise(record)
    runs = a.width // RUN
    first, end = share(a.rows, task, tasks)
    for row in range(first, end):
        block = row - row % ROW_BLOCK
        block_rows = min(ROW_BLOCK, a.rows - block)
        for run in range(runs):
            at = (block * runs + run * block_rows + row - block) * RUN_BYTES
            x = a.x + row * a.x_stride + 4 * RUN * run
            quantise_run(x, a.out + at, a.remainders + at if a.remainders else 0, a.zero, a.group)
