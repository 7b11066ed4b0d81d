"""Short forms for writing LLVM instructions. Addresses are 64-bit integers."""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

F16 = ir.HalfType()
F32 = ir.FloatType()
F64 = ir.DoubleType()
I8 = ir.IntType(8)
I16 = ir.IntType(16)
I32 = ir.IntType(32)
I64 = ir.IntType(64)
VOID = ir.VoidType()

# record, task, tasks, thread
Kernel = Callable[[int, int, int, int], None]
# Callable only from inside a kernel, where Numba replaces the call by its instructions.
Intrinsic = Callable[..., Any]


class Emitter(ir.IRBuilder):  # type: ignore[misc]
    def offset(
        self, address: ir.Value, count: ir.Value | int, stride: ir.Value | int = 1
    ) -> ir.Value:
        return self.add(address, self.mul(_as_value(count), _as_value(stride)))

    def read(self, kind: ir.Type, address: ir.Value, offset: int = 0) -> ir.Value:
        return self.load(self.inttoptr(self.offset(address, offset), kind.as_pointer()), align=1)

    def write(self, value: ir.Value, address: ir.Value, offset: int = 0) -> None:
        pointer = self.inttoptr(self.offset(address, offset), value.type.as_pointer())
        self.store(value, pointer, align=1)

    def splat(self, scalar: ir.Value, lanes: int) -> ir.Value:
        empty = ir.VectorType(scalar.type, lanes)(ir.Undefined)
        return self.pick_lanes(self.insert_element(empty, scalar, I32(0)), [0] * lanes)

    def pick_lanes(self, vector: ir.Value, lanes: Sequence[int]) -> ir.Value:
        return self.shuffle_vector(vector, vector, ir.VectorType(I32, len(lanes))(list(lanes)))

    def fold(self, vector: ir.Value, combine: Callable[[ir.Value, ir.Value], ir.Value]) -> ir.Value:
        """Combines the lanes by halves, which fixes the order."""
        while (half := vector.type.count // 2) > 0:
            low = self.pick_lanes(vector, range(half))
            high = self.pick_lanes(vector, range(half, 2 * half))
            vector = combine(low, high)
        return self.extract_element(vector, I32(0))

    def maximum(self, a: ir.Value, b: ir.Value) -> ir.Value:
        """A NaN in `a` stays, so that a broken model is noticed."""
        return self.select(self.fcmp_ordered("<", a, b), b, a)

    def llvm(self, name: str, result: ir.Type, *operands: ir.Value) -> ir.Value:
        kind = ir.FunctionType(result, [operand.type for operand in operands])
        function = cgutils.get_or_insert_function(self.module, kind, f"llvm.{name}")
        return self.call(function, operands)

    def multiply_add(self, a: ir.Value, b: ir.Value, c: ir.Value, fused: bool) -> ir.Value:
        if fused:
            return self.llvm(f"fma.v{a.type.count}f32", a.type, a, b, c)
        return self.fadd(self.fmul(a, b), c)

    def read_halves(self, lanes: int, address: ir.Value, offset: int, native: bool) -> ir.Value:
        """float16 values, widened. Without the instruction, LLVM would call a missing library."""
        floats = ir.VectorType(F32, lanes)
        words = ir.VectorType(I32, lanes)
        if native:
            return self.fpext(self.read(ir.VectorType(F16, lanes), address, offset), floats)
        # The fields move to their places in a float32, and the product corrects the exponent.
        bits = self.sext(self.read(ir.VectorType(I16, lanes), address, offset), words)
        moved = self.and_(self.shl(bits, filled(words, 13)), filled(words, 0x8FFFE000))
        return self.fmul(self.bitcast(moved, floats), filled(floats, 2.0**112))

    def write_sums(self, sums: list[ir.Value], row: ir.Value, *destination: ir.Value) -> None:
        """Sets a row of a tile's output to the sums, plus that of the addend if there is one."""
        addend, addend_stride, out, out_stride = destination
        source = self.offset(addend, row, addend_stride)
        to = self.offset(out, row, out_stride)
        placed = [(value, 4 * value.type.count * index) for index, value in enumerate(sums)]
        with self.if_else(self.icmp_signed("!=", addend, I64(0))) as (added, plain):
            with added:
                for value, at in placed:
                    self.write(self.fadd(value, self.read(value.type, source, at)), to, at)
            with plain:
                for value, at in placed:
                    self.write(value, to, at)

    def prefetch(self, address: ir.Value, size: int, level: int = 1) -> None:
        for line in range(0, size, 64):
            pointer = self.inttoptr(self.offset(address, line), I8.as_pointer())
            self.llvm("prefetch.p0", VOID, pointer, I32(0), I32(4 - level), I32(1))


def _as_value(number: ir.Value | int) -> ir.Value:
    return I64(number) if isinstance(number, int) else number


def filled(like: ir.Type, value: float) -> ir.Value:
    return like([value] * like.count)


def instruction(
    result: types.Type, *parameters: types.Type
) -> Callable[[Callable[..., Any]], Intrinsic]:
    """Makes `emit(emitter, *values)` callable from a kernel, with these Numba types."""

    def define(emit: Callable[..., Any]) -> Intrinsic:
        def generate(context: Any, builder: ir.IRBuilder, signature: Any, packed: Any) -> Any:
            emitter = Emitter(builder.block)
            given = zip(cgutils.unpack_tuple(emitter, packed[0]), signature.args[0], strict=True)
            values = [
                context.cast(emitter, value, kind, wanted)
                for (value, kind), wanted in zip(given, parameters, strict=True)
            ]
            value = emit(emitter, *values)
            builder.position_at_end(emitter.block)
            return context.get_dummy_value() if result is types.void else value

        def typed(_: Any, *arguments: Any) -> Any:
            return result(types.StarArgTuple.from_types(arguments)), generate

        defined: Intrinsic = intrinsic(typed)
        return defined

    return define
