"""How kernels reach memory by address."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import njit, types

from backends.cpu.kernels.emit import F16, F32, F64, I64, Emitter, Intrinsic, instruction

# Without Python's error model nothing can raise, so the object code needs no runtime.
inline: Callable[[Callable[..., Any]], Any] = njit(error_model="numpy", forceinline=True)
# For a large function with several callers, each of whose copies would take seconds to compile.
called: Callable[[Callable[..., Any]], Any] = njit(error_model="numpy")


def reader(record: type) -> Intrinsic:
    """A function from an address to the record of `arguments` that is stored there."""
    floating = [kind is float for kind in record.__annotations__.values()]
    fields = [types.float64 if is_float else types.int64 for is_float in floating]
    result = types.BaseTuple.from_types(fields, record)

    def read(builder: Emitter, address: ir.Value) -> ir.Value:
        kinds = [F64 if is_float else I64 for is_float in floating]
        values = [builder.read(kind, address, 8 * index) for index, kind in enumerate(kinds)]
        # Numba lays out a tuple of one type as an array.
        layout = ir.LiteralStructType(kinds) if any(floating) else ir.ArrayType(I64, len(kinds))
        packed = layout(ir.Undefined)
        for index, value in enumerate(values):
            packed = builder.insert_value(packed, value, index)
        return packed

    return instruction(result, types.int64)(read)


def record_writer(record: type) -> Intrinsic:
    """A function `(address, value)` that stores a record of integers."""
    count = len(record.__annotations__)

    def write(builder: Emitter, address: ir.Value, packed: ir.Value) -> None:
        for index in range(count):
            builder.write(builder.extract_value(packed, index), address, 8 * index)

    kind = types.BaseTuple.from_types([types.int64] * count, record)
    return instruction(types.void, types.int64, kind)(write)


@instruction(types.CPointer(types.float32), types.int64)
def floats(builder: Emitter, address: ir.Value) -> ir.Value:
    return builder.inttoptr(address, F32.as_pointer())


@instruction(types.CPointer(types.int64), types.int64)
def integers(builder: Emitter, address: ir.Value) -> ir.Value:
    return builder.inttoptr(address, I64.as_pointer())


@instruction(types.void, types.int64)
def prefetch(builder: Emitter, address: ir.Value) -> None:
    builder.prefetch(address, 1)


@instruction(types.void, types.int64)
def prefetch_far(builder: Emitter, address: ir.Value) -> None:
    """Only as far as the second-level cache."""
    builder.prefetch(address, 1, level=2)


def writer(stored_as: str) -> Intrinsic:
    """A function `(address, index, value)` that writes to an array of this format."""

    def write(builder: Emitter, address: ir.Value, index: ir.Value, value: ir.Value) -> None:
        if stored_as == "float16":
            builder.write(builder.fptrunc(value, F16), builder.offset(address, index, 2))
        else:
            builder.write(value, builder.offset(address, index, 4))

    return instruction(types.void, types.int64, types.int64, types.float32)(write)
