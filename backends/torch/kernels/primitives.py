"""What several kernels share."""

import triton
import triton.language as tl

MAX_PARTS = tl.constexpr(8)
INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)


def rows_per_program(width: int, elements: int) -> int:
    """For a tile of about so many elements. The interpreter pays for each program, not each row."""
    rows = max(1, elements // width)
    return max(rows, min(256, tl.TRITON_MAX_TENSOR_NUMEL // width)) if INTERPRETED else rows


@triton.jit
def indices(axis: tl.constexpr, COUNT: tl.constexpr) -> tl.tensor:
    """This program's indices along an axis of the grid. Offsets from them may pass 2^31."""
    return tl.program_id(axis).to(tl.int64) * COUNT + tl.arange(0, COUNT)


@triton.jit
def dot(a: tl.tensor, b: tl.tensor, total: tl.tensor) -> tl.tensor:
    """total + a @ b, in float32."""
    if INTERPRETED:
        # NumPy has no bfloat16, and only in float64 does its order of addition not show.
        a = a.to(tl.float32).to(tl.float64)
        b = b.to(tl.float32).to(tl.float64)
        return total + tl.dot(a, b, out_dtype=tl.float64).to(tl.float32)
    return tl.dot(a, b, total, input_precision="ieee")


@triton.jit
def load_sum(
    pointers: tl.tensor, mask: tl.tensor, parts: tl.tensor, rows: tl.tensor, width: tl.tensor
) -> tl.tensor:
    """Adds up the parts of [parts, rows, width], in order. `pointers` are into the first."""
    total = tl.load(pointers, mask, 0.0).to(tl.float32)
    # Masks rather than a loop, so that all the loads are in flight at once.
    for part in tl.static_range(1, parts if INTERPRETED else MAX_PARTS):
        pointers += tl.cast(rows, tl.int64) * width
        total += tl.load(pointers, mask & (part < parts), 0.0).to(tl.float32)
    return total
