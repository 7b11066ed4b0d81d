"""A vector of LANES floats as a Numba type, with arithmetic. LLVM splits it to fit the CPU."""

import math
import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import models, overload, register_model

from backends.cpu.kernels.emit import F32, I32, Emitter, filled, instruction
from backends.cpu.target import LANES

FLOATS, INTEGERS = ir.VectorType(F32, LANES), ir.VectorType(I32, LANES)


class VectorType(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("Vector")


@register_model(VectorType)
class VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, FLOATS)


vector = VectorType()


def _define(operation: Any, name: str) -> None:
    apply = instruction(vector, vector, vector)(lambda e, a, b: getattr(e, name)(a, b))

    @overload(operation, jit_options={"forceinline": True})
    def select(a, b):  # type: ignore[no-untyped-def]  # Numba wants both signatures alike
        return (lambda a, b: apply(a, b)) if a == b == vector else None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
larger = instruction(vector, vector, vector)(Emitter.larger)


@instruction(vector, types.float32)
def splat(e: Emitter, value: ir.Value) -> ir.Value:
    return e.splat(value, LANES)


@instruction(vector, types.int64, types.int64)
def load(e: Emitter, address: ir.Value, index: ir.Value) -> ir.Value:
    return e.read(FLOATS, e.offset(address, index, 4))


@instruction(types.void, types.int64, types.int64, vector)
def store(e: Emitter, address: ir.Value, index: ir.Value, value: ir.Value) -> None:
    e.write(value, e.offset(address, index, 4))


@instruction(vector, vector, types.int32, types.int32, types.float32)
def between(e: Emitter, x: ir.Value, first: ir.Value, end: ir.Value, rest: ir.Value) -> ir.Value:
    """Keeps the lanes from `first` up to `end`, and sets the others to `rest`."""
    lanes = INTEGERS(list(range(LANES)))
    inside = e.and_(
        e.icmp_signed(">=", lanes, e.splat(first, LANES)),
        e.icmp_signed("<", lanes, e.splat(end, LANES)),
    )
    return e.select(inside, x, e.splat(rest, LANES))


@instruction(types.float32, vector)
def total(e: Emitter, x: ir.Value) -> ir.Value:
    return e.fold(x, e.fadd)


@instruction(types.float32, vector)
def largest(e: Emitter, x: ir.Value) -> ir.Value:
    return e.fold(x, e.larger)


@instruction(vector, vector)
def exp(e: Emitter, x: ir.Value) -> ir.Value:
    """e**x = 2**n * e**r, for a small r. It is 0 below -64, since denormals are slow."""

    def number(value: float) -> ir.Value:
        return filled(FLOATS, value)

    def multiply_add(a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
        return e.llvm(f"fmuladd.v{LANES}f32", FLOATS, a, b, c)

    x = e.select(e.fcmp_ordered(">", x, number(88)), number(88), x)
    # Adding 1.5 * 2**23 rounds to a whole number, which is left in the low bits.
    rounder = number(1.5 * 2**23 + 127)
    rounded = multiply_add(x, number(math.log2(math.e)), rounder)
    n = e.fsub(rounded, rounder)
    coarse_ln2 = 355 / 512  # few bits, so that its product with n is exact
    r = multiply_add(n, number(-coarse_ln2), x)
    r = multiply_add(n, number(coarse_ln2 - math.log(2)), r)
    series = number(1 / math.factorial(7))
    for power in reversed(range(7)):
        series = multiply_add(series, r, number(1 / math.factorial(power)))
    two_to_n = e.bitcast(e.shl(e.bitcast(rounded, INTEGERS), filled(INTEGERS, 23)), FLOATS)
    return e.select(e.fcmp_ordered("<", x, number(-64)), number(0), e.fmul(series, two_to_n))
