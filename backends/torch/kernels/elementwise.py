"""Activations, and the other ops that treat each element alone."""

from typing import Literal, NamedTuple

import torch
import triton
import triton.language as tl

from backends.ops.protocol import Activation, ClampedSwiglu
from backends.torch.kernels.activations import activate, clamped_swiglu, sigmoid
from backends.torch.kernels.gpu import Gpu
from backends.torch.kernels.primitives import indices, load_sum, rows_per_program

TILE_ELEMENTS = 512


class Clamp(NamedTuple):
    low: float
    high: float


def element_tile(width: int, elements: int = TILE_ELEMENTS) -> tuple[int, int]:
    """Its rows and its columns."""
    columns = min(triton.next_power_of_2(width), elements)
    return rows_per_program(columns, elements), columns


def apply(
    gpu: Gpu,
    x: torch.Tensor,
    function: Activation | ClampedSwiglu | Clamp | Literal["scale", "softcap"],
    dtype: torch.dtype,
    *,
    factor: float = 1.0,
    gated: bool = False,
    residual: torch.Tensor | None = None,
) -> torch.Tensor:
    """The function of `x`, plus the residual. `factor` is the scale or the cap.

    `x` may be columns of wider rows, but the residual may not.
    """
    parts, rows, x_width = x.shape
    width = x_width // 2 if gated else x_width
    out = gpu.empty(1, rows, width, dtype=dtype)
    tile_rows, columns = element_tile(width)
    limit: float | None = None
    match function:
        case ClampedSwiglu():
            name = "clamped_swiglu"
            factor = function.alpha
            limit = function.limit
        case Clamp():
            name = "clamp"
            factor = function.low
            limit = function.high
        case _:
            name = function
    gpu.launch(
        _elementwise,
        (triton.cdiv(rows, tile_rows), triton.cdiv(width, columns)),
        x=x,
        residual=residual,
        out=out,
        parts=parts,
        residual_parts=0 if residual is None else len(residual),
        rows=rows,
        stride=x.stride(1),
        width=width,
        factor=float(factor),
        limit=None if limit is None else float(limit),
        FUNCTION=name,
        GATED=gated,
        ROWS=tile_rows,
        COLUMNS=columns,
    )
    return out


@triton.jit(do_not_specialize=["parts", "residual_parts", "rows"])
def _elementwise(
    x: tl.tensor,
    residual: tl.tensor,
    out: tl.tensor,
    parts: tl.tensor,
    residual_parts: tl.tensor,
    rows: tl.tensor,
    stride: tl.tensor,
    width: tl.tensor,
    factor: tl.tensor,
    limit: tl.tensor,
    FUNCTION: tl.constexpr,
    GATED: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    row = indices(0, ROWS)[:, None]
    column = indices(1, COLUMNS)[None, :]
    mask = (row < rows) & (column < width)
    values = load_sum(x + row * stride + column, mask, parts, rows, stride)
    if FUNCTION == "scale":
        values *= factor
    elif FUNCTION == "softcap":
        values = factor * (2 * sigmoid(2 * values / factor) - 1)
    elif FUNCTION == "clamp":  # from `factor` to `limit`; a maximum would drop a NaN
        values = tl.where(values < factor, factor, tl.where(values > limit, limit, values))
    elif FUNCTION != "clamped_swiglu":
        values = activate(values, FUNCTION)
    if GATED:
        up = load_sum(x + row * stride + width + column, mask, parts, rows, stride)
        values = values * up if limit is None else clamped_swiglu(values, up, factor, limit)
    if residual is not None:
        values += load_sum(residual + row * width + column, mask, residual_parts, rows, width)
    tl.store(out + row * width + column, values.to(out.dtype.element_ty), mask)
