"""RMS norm and layer norm. Each also adds up its input's parts, which hold the residual."""

import torch
import triton
import triton.language as tl

from backends.ops.protocol import LayerNorm, RmsNorm
from backends.torch.kernels.gpu import Gpu
from backends.torch.kernels.primitives import indices, load_sum, rows_per_program


def rms_norm(
    gpu: Gpu, x: torch.Tensor, norm: RmsNorm[torch.Tensor]
) -> tuple[torch.Tensor, torch.Tensor]:
    """The normed rows, and `x` as one part. Each run of the weight's width counts as a row."""
    total = gpu.empty(1, *x.shape[1:], dtype=torch.float32)
    out = gpu.empty(1, *x.shape[1:])
    parts, rows, width = x.view(len(x), -1, len(norm.weight)).shape
    padded_width = triton.next_power_of_2(width)
    tile_rows = rows_per_program(padded_width, 1024)
    gpu.launch(
        _rms_norm,
        (triton.cdiv(rows, tile_rows),),
        x=x,
        weight=norm.weight,
        out=out,
        total=total,
        parts=parts,
        rows=rows,
        epsilon=float(norm.epsilon),
        WIDTH=width,
        PADDED_WIDTH=padded_width,
        ROWS=tile_rows,
        num_warps=_warps(padded_width),
    )
    return out, total


def layer_norm(
    gpu: Gpu, x: torch.Tensor, norm: LayerNorm[torch.Tensor]
) -> tuple[torch.Tensor, torch.Tensor]:
    """The normed rows in float32, as BERT's residual, and in the card's type, for a product."""
    parts, rows, width = x.shape
    out = gpu.empty(1, rows, width, dtype=torch.float32)
    rounded = gpu.empty(1, rows, width)
    padded_width = triton.next_power_of_2(width)
    tile_rows = rows_per_program(padded_width, 1024)
    gpu.launch(
        _layer_norm,
        (triton.cdiv(rows, tile_rows),),
        x=x,
        weight=norm.weight,
        bias=norm.bias,
        out=out,
        rounded=rounded,
        parts=parts,
        rows=rows,
        epsilon=float(norm.epsilon),
        WIDTH=width,
        PADDED_WIDTH=padded_width,
        ROWS=tile_rows,
        num_warps=_warps(padded_width),
    )
    return out, rounded


def _warps(padded_width: int) -> int:
    return min(max(padded_width // 256, 4), 16)


@triton.jit
def inverse_rms(values: tl.tensor, WIDTH: tl.constexpr, epsilon: tl.tensor) -> tl.tensor:
    """Of each row, as a column."""
    return tl.rsqrt(tl.sum(values * values, 1) / WIDTH + epsilon)[:, None]


@triton.jit(do_not_specialize=["parts", "rows"])
def _rms_norm(
    x: tl.tensor,
    weight: tl.tensor,
    out: tl.tensor,
    total: tl.tensor,
    parts: tl.tensor,
    rows: tl.tensor,
    epsilon: tl.tensor,
    WIDTH: tl.constexpr,
    PADDED_WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    row = indices(0, ROWS)[:, None]
    column = tl.arange(0, PADDED_WIDTH)[None, :]
    mask = (row < rows) & (column < WIDTH)
    weights = tl.load(weight + column, column < WIDTH, 0.0)
    values = load_sum(x + row * WIDTH + column, mask, parts, rows, WIDTH)
    tl.store(total + row * WIDTH + column, values, mask)
    normed = values * inverse_rms(values, WIDTH, epsilon) * weights
    tl.store(out + row * WIDTH + column, normed.to(out.dtype.element_ty), mask)


@triton.jit(do_not_specialize=["parts", "rows"])
def _layer_norm(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    rounded: tl.tensor,
    parts: tl.tensor,
    rows: tl.tensor,
    epsilon: tl.tensor,
    WIDTH: tl.constexpr,
    PADDED_WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    row = indices(0, ROWS)[:, None]
    column = tl.arange(0, PADDED_WIDTH)[None, :]
    mask = (row < rows) & (column < WIDTH)
    values = load_sum(x + row * WIDTH + column, mask, parts, rows, WIDTH)
    centred = tl.where(mask, values - (tl.sum(values, 1) / WIDTH)[:, None], 0.0)
    normed = centred * inverse_rms(centred, WIDTH, epsilon)
    normed *= tl.load(weight + column, column < WIDTH, 0.0)
    normed += tl.load(bias + column, column < WIDTH, 0.0)
    tl.store(out + row * WIDTH + column, normed, mask)
    tl.store(rounded + row * WIDTH + column, normed.to(rounded.dtype.element_ty), mask)
