"""Keys and values in 8 bits: see page_format.py.

They are widened before any product, so attention is the same arithmetic as on a cache of floats.
"""

from llvmlite import ir
from numba import types

from backends.cpu.kernels.emit import F32, I8, I32, I64, Emitter, instruction
from backends.cpu.kernels.float_tile import PanelReader
from backends.cpu.kernels.memory import floats, inline
from backends.cpu.kernels.vectors import (
    absolute,
    load,
    mask_lanes,
    maximum,
    reduce_max,
    reduce_sum,
    splat,
)
from backends.cpu.page_format import KEY_RUN, SCALE_BYTES, PageFormat
from backends.cpu.target import LANES


def key_reader(page_format: PageFormat) -> PanelReader:
    width = page_format.panel
    lanes = width // 2
    run_bytes = page_format.key_run_bytes

    def read(builder: Emitter, panel: ir.Value, element: ir.Value) -> list[ir.Value]:
        run = builder.offset(panel, builder.udiv(element, I64(KEY_RUN)), run_bytes)
        within = builder.urem(element, I64(KEY_RUN))
        codes = builder.offset(builder.offset(run, SCALE_BYTES * width), within, width)
        kind = ir.VectorType(F32, lanes)
        scales = [builder.read(kind, run, SCALE_BYTES * lanes * half) for half in (0, 1)]
        return _widened(builder, codes, scales)

    return PanelReader(run_bytes // KEY_RUN, read)


def value_reader(page_format: PageFormat) -> PanelReader:
    row_bytes = page_format.value_row_bytes

    def read(builder: Emitter, panel: ir.Value, position: ir.Value) -> list[ir.Value]:
        row = builder.offset(panel, position, row_bytes)
        scale = builder.splat(builder.read(F32, row), page_format.panel // 2)
        return _widened(builder, builder.offset(row, SCALE_BYTES), [scale, scale])

    return PanelReader(row_bytes, read)


def _widened(builder: Emitter, codes: ir.Value, scales: list[ir.Value]) -> list[ir.Value]:
    halves = []
    for half, scale in enumerate(scales):
        lanes = scale.type.count
        stored = builder.read(ir.VectorType(I8, lanes), codes, lanes * half)
        halves.append(builder.fmul(builder.sitofp(stored, scale.type), scale))
    return halves


@instruction(types.void, types.int64, types.float32)
def _write_code(builder: Emitter, address: ir.Value, value: ir.Value) -> None:
    """Adding 1.5 * 2**23 leaves the nearest integer in the low bits."""
    rounded = builder.fadd(value, F32(1.5 * 2**23))
    builder.write(builder.trunc(builder.bitcast(rounded, I32), I8), address)


@inline
def write_run(x: int, count: int, scale_at: int, codes: int, step: int) -> None:
    """Rounds some floats to codes that lie `step` bytes apart, with one scale."""
    largest = splat(2.0**-100)
    zeros = splat(0)
    for i in range(0, count, LANES):
        part = mask_lanes(load(x, i), 0, count - i, 0)
        largest = maximum(largest, absolute(part))
        zeros = zeros + part * splat(0)  # a NaN reaches the scale, so that it is not rounded away
    floats(scale_at)[0] = reduce_max(largest) / 127 + reduce_sum(zeros)
    inverse = 1 / floats(scale_at)[0]
    for i in range(count):
        _write_code(codes + i * step, floats(x)[i] * inverse)
