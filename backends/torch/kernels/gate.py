"""Multiplies rows by their activated gates. Both may be columns of wider rows."""

import torch
import triton
import triton.language as tl

from backends.ops.protocol import Activation
from backends.torch.kernels.activations import activate
from backends.torch.kernels.elementwise import element_tile
from backends.torch.kernels.gpu import Gpu
from backends.torch.kernels.primitives import indices, load_sum


def gate(gpu: Gpu, x: torch.Tensor, gates: torch.Tensor, activation: Activation) -> torch.Tensor:
    parts, rows, width = x.shape
    out = gpu.empty(1, rows, width)
    tile_rows, columns = element_tile(width)
    gpu.launch(
        _gate,
        (triton.cdiv(rows, tile_rows), triton.cdiv(width, columns)),
        x=x,
        gates=gates,
        out=out,
        parts=parts,
        gate_parts=len(gates),
        rows=rows,
        x_stride=x.stride(1),
        gate_stride=gates.stride(1),
        width=width,
        COLUMNS_PER_GATE=width // gates.shape[2],
        ACTIVATION=activation,
        ROWS=tile_rows,
        COLUMNS=columns,
    )
    return out


@triton.jit(do_not_specialize=["parts", "gate_parts", "rows"])
def _gate(
    x: tl.tensor,
    gates: tl.tensor,
    out: tl.tensor,
    parts: tl.tensor,
    gate_parts: tl.tensor,
    rows: tl.tensor,
    x_stride: tl.tensor,
    gate_stride: tl.tensor,
    width: tl.tensor,
    COLUMNS_PER_GATE: tl.constexpr,
    ACTIVATION: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    row = indices(0, ROWS)[:, None]
    column = indices(1, COLUMNS)[None, :]
    mask = (row < rows) & (column < width)
    values = load_sum(x + row * x_stride + column, mask, parts, rows, x_stride)
    own_gates = gates + row * gate_stride + column // COLUMNS_PER_GATE
    values *= activate(load_sum(own_gates, mask, gate_parts, rows, gate_stride), ACTIVATION)
    tl.store(out + row * width + column, values.to(out.dtype.element_ty), mask)
