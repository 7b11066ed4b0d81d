"""Rounds activations to 8 bits for the integer products.

Each run of each row has its own scale, or two if the weights' groups are half a run.
"""

from collections.abc import Callable

from llvmlite import ir
from numba import types

from backends.cpu.arguments import QUANT_GROUP, QUANT_GROUP_BYTES, ROW_BLOCK, QuantiseArgs
from backends.cpu.kernels.emit import F32, I8, I32, I64, Emitter, filled, instruction
from backends.cpu.kernels.memory import reader
from backends.cpu.kernels.shares import task_range

# A run's record starts with its codes. These are the offsets of the rest.
SCALES_AT = QUANT_GROUP  # one for each group
# For each group, minus the weights' zero point times the codes' sum. If the weights have offsets
# instead, it is a float: minus the sum of the values, which the offset multiplies.
CORRECTIONS_AT = QUANT_GROUP + 8
FLOATS = ir.VectorType(F32, QUANT_GROUP)
INTEGERS = ir.VectorType(I32, QUANT_GROUP)
EXPONENT_MASK = 0x7F800000
HALVES = (range(QUANT_GROUP // 2), range(QUANT_GROUP // 2, QUANT_GROUP))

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
    is_one_group = builder.icmp_signed("==", group, I64(QUANT_GROUP))

    def by_group(values: ir.Value, combine: Callable[..., ir.Value]) -> list[ir.Value]:
        """For each half of the run, the values of its group, combined."""
        halves = [builder.fold(builder.pick_lanes(values, half), combine) for half in HALVES]
        both = combine(*halves)
        return [builder.select(is_one_group, both, half) for half in halves]

    def larger(a: ir.Value, b: ir.Value) -> ir.Value:
        return builder.select(builder.icmp_signed(">", a, b), a, b)

    largest_of_groups = by_group(magnitudes, larger)
    largest = larger(*largest_of_groups)
    scales = [_scale(builder, largest, own) for own in largest_of_groups]
    inverses = _by_lane(builder, [builder.fdiv(F32(1), scale) for scale in scales])
    # Adding 1.5 * 2**23 leaves the nearest integer in the low bits.
    rounder = filled(FLOATS, 1.5 * 2**23)
    rounded = builder.fadd(builder.fmul(values, inverses), rounder)
    codes = builder.sub(builder.bitcast(rounded, INTEGERS), builder.bitcast(rounder, INTEGERS))
    builder.write(builder.trunc(codes, ir.VectorType(I8, QUANT_GROUP)), out)

    has_offsets = builder.icmp_signed("==", zero, I32(0))
    sums = by_group(codes, builder.add)
    for index, (scale, group_sum) in enumerate(zip(scales, sums, strict=True)):
        for_zero = builder.mul(group_sum, builder.neg(zero))
        for_offset = builder.fmul(builder.sitofp(group_sum, F32), builder.fneg(scale))
        correction = builder.select(has_offsets, builder.bitcast(for_offset, I32), for_zero)
        builder.write(scale, out, SCALES_AT + 4 * index)
        builder.write(correction, out, CORRECTIONS_AT + 4 * index)
    return builder.fmul(builder.fsub(rounded, rounder), _by_lane(builder, scales))


def _scale(builder: Emitter, largest: ir.Value, largest_of_group: ir.Value) -> ir.Value:
    """The run's scale, halved as often as the group allows. So no value is rounded more coarsely.

    The magnitudes are a float's bits, in which a halving takes one off the exponent.
    """
    halvings = builder.and_(builder.sub(largest, largest_of_group), I32(EXPONENT_MASK))
    reach = builder.bitcast(builder.sub(largest, halvings), F32)
    return builder.fmul(builder.maximum(reach, F32(2.0**-100)), F32(1 / 127))


def _by_lane(builder: Emitter, of_halves: list[ir.Value]) -> ir.Value:
    low, high = (builder.splat(value, QUANT_GROUP // 2) for value in of_halves)
    return builder.shuffle_vector(low, high, INTEGERS(list(range(QUANT_GROUP))))


def quantise(record: int, task: int, tasks: int, thread: int) -> None:
    args = read_quantise(record)
    runs = args.width // QUANT_GROUP
    # A task takes some runs of all rows of a block, whose records lie side by side.
    tasks_of_a_block = tasks // -(-args.rows // ROW_BLOCK)
    block = task // tasks_of_a_block * ROW_BLOCK
    block_rows = min(ROW_BLOCK, args.rows - block)
    first, end = task_range(runs, task % tasks_of_a_block, tasks_of_a_block)
    for row in range(block, block + block_rows):
        for run in range(first, end):
            at = (block * runs + run * block_rows + row - block) * QUANT_GROUP_BYTES
            x = args.x + row * args.x_stride + 4 * QUANT_GROUP * run
            out = args.out + at
            remainders = args.remainders + at if args.remainders else 0
            if args.group == QUANT_GROUP:  # as a constant, it lets LLVM drop half of the work
                quantise_run(x, out, remainders, args.zero, QUANT_GROUP)
            else:
                quantise_run(x, out, remainders, args.zero, args.group)
