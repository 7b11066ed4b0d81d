"""Activations, and the other ops that treat each element alone."""

from typing import Literal

import torch
import triton
import triton.language as tl

from backends.ops.protocol import Activation
from backends.torch.kernels.gpu import Gpu
from backends.torch.kernels.primitives import indices, load_sum, rows_per_program

TILE_ELEMENTS = 512


def apply(
    gpu: Gpu,
    x: torch.Tensor,
    function: Activation | Literal["scale", "softcap"],
    dtype: torch.dtype,
    *,
    factor: float = 1.0,
    gated: bool = False,
    residual: torch.Tensor | None = None,
) -> torch.Tensor:
    """The function of `x`, plus the residual. `factor` is the scale or the cap."""
    parts, rows, x_width = x.shape
    width = x_width // 2 if gated else x_width
    out = gpu.empty(1, rows, width, dtype=dtype)
    columns = min(triton.next_power_of_2(width), TILE_ELEMENTS)
    tile_rows = rows_per_program(columns, TILE_ELEMENTS)
    gpu.launch(
        _elementwise,
        (triton.cdiv(rows, tile_rows), triton.cdiv(width, columns)),
        x=x,
        residual=residual,
        out=out,
        parts=parts,
        residual_parts=0 if residual is None else len(residual),
        rows=rows,
        x_width=x_width,
        width=width,
        factor=float(factor),
        FUNCTION=function,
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
    x_width: tl.tensor,
    width: tl.tensor,
    factor: tl.tensor,
    FUNCTION: tl.constexpr,
    GATED: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    row = indices(0, ROWS)[:, None]
    column = indices(1, COLUMNS)[None, :]
    mask = (row < rows) & (column < width)
    values = load_sum(x + row * x_width + column, mask, parts, rows, x_width)
    if FUNCTION == "scale":
        values *= factor
    elif FUNCTION == "softcap":
        values = factor * (2 * _sigmoid(2 * values / factor) - 1)
    elif FUNCTION == "silu":
        values *= _sigmoid(values)
    elif FUNCTION == "gelu_tanh":  # 1 + tanh(z) is 2 sigmoid(2 z), and this factor is sqrt(8 / pi)
        values *= _sigmoid(1.5957691216 * (values + 0.044715 * values * values * values))
    else:
        tl.static_assert(FUNCTION == "relu")
        values = tl.where(values < 0, 0.0, values)
    if GATED:
        values *= load_sum(x + row * x_width + width + column, mask, parts, rows, x_width)
    if residual is not None:
        values += load_sum(residual + row * width + column, mask, residual_parts, rows, width)
    tl.store(out + row * width + column, values.to(out.dtype.element_ty), mask)


@triton.jit
def _sigmoid(x: tl.tensor) -> tl.tensor:
    # Unlike a maximum, `where` lets a NaN through to the sampler, which reports it.
    return 1 / (1 + tl.exp(-tl.where(x < -80, -80.0, x)))
