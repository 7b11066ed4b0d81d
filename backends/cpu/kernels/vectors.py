"""A vector of LANES floats as a Numba type, with arithmetic. LLVM splits it to fit the CPU."""

import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.extending import models, overload, register_model

from backends.cpu.kernels.emit import F32, I32, Emitter, filled, instruction
from backends.cpu.target import LANES

FLOATS = ir.VectorType(F32, LANES)
INTEGERS = ir.VectorType(I32, LANES)
# A minimax fit of 2**r for |r| <= 1/2, highest power first. It is off by 1e-7 of the value at most.
EXP2_SERIES = (0.00132647461, 0.00967152039, 0.0555073377, 0.24022242, 0.693146978, 1.0)

Vector: TypeAlias = Any  # for annotations; its values exist only inside compiled code


class VectorType(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("Vector")


@register_model(VectorType)
class VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, FLOATS)


vector = VectorType()


def _overload_operator(operation: Callable[[Any, Any], Any], name: str) -> None:
    apply = instruction(vector, vector, vector)(lambda builder, a, b: getattr(builder, name)(a, b))

    @overload(operation, jit_options={"forceinline": True})
    def select(a, b):  # type: ignore[no-untyped-def]  # Numba wants both signatures alike
        return (lambda a, b: apply(a, b)) if a == b == vector else None


_overload_operator(operator.add, "fadd")
_overload_operator(operator.sub, "fsub")
_overload_operator(operator.mul, "fmul")
_overload_operator(operator.truediv, "fdiv")
maximum = instruction(vector, vector, vector)(Emitter.maximum)


@instruction(vector, vector, vector)
def minimum(builder: Emitter, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered(">", a, b), b, a)


@instruction(vector, vector, vector, vector)
def multiply_add(builder: Emitter, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
    """a * b + c, fused where the processor can."""
    return builder.llvm(f"fmuladd.v{LANES}f32", FLOATS, a, b, c)


@instruction(vector, vector)
def absolute(builder: Emitter, x: ir.Value) -> ir.Value:
    return builder.llvm(f"fabs.v{LANES}f32", FLOATS, x)


@instruction(vector, types.float32)
def splat(builder: Emitter, value: ir.Value) -> ir.Value:
    return builder.splat(value, LANES)


@instruction(vector, types.int64, types.int64)
def load(builder: Emitter, address: ir.Value, index: ir.Value) -> ir.Value:
    return builder.read(FLOATS, builder.offset(address, index, 4))


@instruction(types.void, types.int64, types.int64, vector)
def store(builder: Emitter, address: ir.Value, index: ir.Value, value: ir.Value) -> None:
    builder.write(value, builder.offset(address, index, 4))


@instruction(vector, vector, types.int32, types.int32, types.float32)
def mask_lanes(
    builder: Emitter, x: ir.Value, first: ir.Value, end: ir.Value, rest: ir.Value
) -> ir.Value:
    """Keeps the lanes from `first` up to `end`, and sets the others to `rest`."""
    lanes = INTEGERS(list(range(LANES)))
    inside = builder.and_(
        builder.icmp_signed(">=", lanes, builder.splat(first, LANES)),
        builder.icmp_signed("<", lanes, builder.splat(end, LANES)),
    )
    return builder.select(inside, x, builder.splat(rest, LANES))


@instruction(types.float32, vector)
def reduce_sum(builder: Emitter, x: ir.Value) -> ir.Value:
    return builder.fold(x, builder.fadd)


@instruction(types.float32, vector)
def reduce_max(builder: Emitter, x: ir.Value) -> ir.Value:
    return builder.fold(x, builder.maximum)


@instruction(vector, vector)
def exp(builder: Emitter, x: ir.Value) -> ir.Value:
    """e**x = 2**n * e**r, for a small r. It is 0 below -64, since denormals are slow."""

    def number(value: float) -> ir.Value:
        return filled(FLOATS, value)

    def multiply_add(a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
        return builder.llvm(f"fmuladd.v{LANES}f32", FLOATS, a, b, c)

    x = builder.select(builder.fcmp_ordered(">", x, number(88)), number(88), x)
    # Adding 1.5 * 2**23 rounds to a whole number, which is left in the low bits.
    # With the 127, that number is the biased exponent of 2**n.
    rounder = number(1.5 * 2**23 + 127)
    rounded = multiply_add(x, number(math.log2(math.e)), rounder)
    n = builder.fsub(rounded, rounder)
    coarse_ln2 = 355 / 512  # few bits, so that its product with n is exact
    r = multiply_add(n, number(-coarse_ln2), x)
    r = multiply_add(n, number(coarse_ln2 - math.log(2)), r)
    series = number(1 / math.factorial(7))
    for power in reversed(range(7)):
        series = multiply_add(series, r, number(1 / math.factorial(power)))
    exponent_bits = builder.shl(builder.bitcast(rounded, INTEGERS), filled(INTEGERS, 23))
    two_to_n = builder.bitcast(exponent_bits, FLOATS)
    underflows = builder.fcmp_ordered("<", x, number(-64))
    return builder.select(underflows, number(0), builder.fmul(series, two_to_n))


@instruction(vector, vector)
def exp2(builder: Emitter, x: ir.Value) -> ir.Value:
    """2**x for x <= 0, in two thirds of `exp`'s instructions. It is 0 below -90."""
    rounder = filled(FLOATS, 1.5 * 2**23 + 127)  # as in `exp`
    rounded = builder.fadd(x, rounder)
    r = builder.fsub(x, builder.fsub(rounded, rounder))
    series, *coefficients = (filled(FLOATS, value) for value in EXP2_SERIES)
    for coefficient in coefficients:
        series = builder.llvm(f"fmuladd.v{LANES}f32", FLOATS, series, r, coefficient)
    exponent_bits = builder.shl(builder.bitcast(rounded, INTEGERS), filled(INTEGERS, 23))
    power = builder.fmul(series, builder.bitcast(exponent_bits, FLOATS))
    underflows = builder.fcmp_ordered("<", x, filled(FLOATS, -90))
    return builder.select(underflows, filled(FLOATS, 0), power)


@instruction(types.void, types.int64, types.int64)
def transpose(builder: Emitter, square: ir.Value, stride: ir.Value) -> None:
    """LANES rows of LANES floats, in place. Each round interleaves the two halves of the rows."""
    addresses = [builder.offset(square, row, stride) for row in range(LANES)]
    rows = [builder.read(FLOATS, address) for address in addresses]
    half = LANES // 2
    interleaved = [lane // 2 + lane % 2 * LANES for lane in range(2 * LANES)]
    picks = [INTEGERS(interleaved[:LANES]), INTEGERS(interleaved[LANES:])]
    for _ in range(int(math.log2(LANES))):
        pairs = zip(rows[:half], rows[half:], strict=True)
        rows = [builder.shuffle_vector(a, b, pick) for a, b in pairs for pick in picks]
    for row, address in zip(rows, addresses, strict=True):
        builder.write(row, address)
