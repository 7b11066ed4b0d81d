"""Rounds activations to 8 bits for the integer products. Each run of each row has its own scale."""

from llvmlite import ir
from numba import types

from backends.cpu.arguments import QUANT_GROUP, QUANT_GROUP_BYTES, ROW_BLOCK, QuantiseArgs
from backends.cpu.kernels.emit import F32, I8, I32, I64, Emitter, filled, instruction
from backends.cpu.kernels.memory import reader, task_range

# A run's record starts with its codes. These are the offsets of the rest.
SCALE_AT = QUANT_GROUP
# For each group, minus the weights' zero point times the codes' sum. If the weights have offsets
# instead, it is a float: minus the sum of the values, which the offset multiplies.
CORRECTIONS_AT = QUANT_GROUP + 8
FLOATS = ir.VectorType(F32, QUANT_GROUP)
INTEGERS = ir.VectorType(I32, QUANT_GROUP)

read_quantise = reader(QuantiseArgs)


@instruction(types.void, types.int64, types.int64, types.int64, types.int32, types.int64)
def quantise_run(
    builder: Emitter,
    x: ir.Value,
    out: ir.Value,
    remainders: ir.Value,
    zero: ir.Value,
    group: ir.Value,
) -> None:
    values = builder.read(FLOATS, x)
    rounded = _write_record(builder, values, out, zero, group)
    with builder.if_then(builder.icmp_signed("!=", remainders, I64(0))):
        _write_record(builder, builder.fsub(values, rounded), remainders, zero, group)


def _write_record(
    builder: Emitter, values: ir.Value, out: ir.Value, zero: ir.Value, group: ir.Value
) -> ir.Value:
    """Returns the values that the record stands for."""
    # As integers, magnitudes keep their order and a NaN is the largest, so it is not lost.
    magnitudes = builder.and_(builder.bitcast(values, INTEGERS), filled(INTEGERS, 0x7FFFFFFF))
    largest = builder.bitcast(
        builder.llvm(f"vector.reduce.smax.v{QUANT_GROUP}i32", I32, magnitudes), F32
    )
    scale = builder.fmul(builder.maximum(largest, F32(2.0**-100)), F32(1 / 127))
    # Adding 1.5 * 2**23 leaves the nearest integer in the low bits.
    rounder = filled(FLOATS, 1.5 * 2**23)
    inverse_scale = builder.splat(builder.fdiv(F32(1), scale), QUANT_GROUP)
    rounded = builder.fadd(builder.fmul(values, inverse_scale), rounder)
    codes = builder.sub(builder.bitcast(rounded, INTEGERS), builder.bitcast(rounder, INTEGERS))

    low_codes = builder.pick_lanes(codes, range(QUANT_GROUP // 2))
    high_codes = builder.pick_lanes(codes, range(QUANT_GROUP // 2, QUANT_GROUP))
    low_sum = builder.fold(low_codes, builder.add)
    high_sum = builder.fold(high_codes, builder.add)
    whole_sum = builder.add(low_sum, high_sum)
    builder.write(builder.trunc(codes, ir.VectorType(I8, QUANT_GROUP)), out)
    builder.write(scale, out, SCALE_AT)
    is_one_group = builder.icmp_signed("==", group, I64(QUANT_GROUP))
    first_group_sum = builder.select(is_one_group, whole_sum, low_sum)
    has_offsets = builder.icmp_signed("==", zero, I32(0))
    for index, group_sum in enumerate((first_group_sum, high_sum)):
        for_zero = builder.mul(group_sum, builder.neg(zero))
        for_offset = builder.fmul(builder.sitofp(group_sum, F32), builder.fneg(scale))
        correction = builder.select(has_offsets, builder.bitcast(for_offset, I32), for_zero)
        builder.write(correction, out, CORRECTIONS_AT + 4 * index)
    return builder.fmul(builder.fsub(rounded, rounder), builder.splat(scale, QUANT_GROUP))


def quantise(record: int, task: int, tasks: int, thread: int) -> None:
    args = read_quantise(record)
    runs = args.width // QUANT_GROUP
    first, end = task_range(args.rows, task, tasks)
    for row in range(first, end):
        block = row - row % ROW_BLOCK
        block_rows = min(ROW_BLOCK, args.rows - block)
        for run in range(runs):
            at = (block * runs + run * block_rows + row - block) * QUANT_GROUP_BYTES
            x = args.x + row * args.x_stride + 4 * QUANT_GROUP * run
            out = args.out + at
            remainders = args.remainders + at if args.remainders else 0
            quantise_run(x, out, remainders, args.zero, args.group)
