"""Rows times a matrix, of floats or of any packed format.

The inputs are cut into splits that depend only on the matrix's shape. Each split is summed from its
start to its end, and then the splits are added in order. With few rows, each split has a program
of its own, so that the whole card reads weights. With many, one program adds them all up. The
arithmetic is the same either way.
"""

from dataclasses import dataclass

import torch
import triton
import triton.language as tl

from backends.torch.kernels.gpu import Gpu
from backends.torch.kernels.matrix import DenseWeights, Matrix
from backends.torch.kernels.packed import RUN, RUNS, STEP, expand_run, load_step
from backends.torch.kernels.primitives import MAX_PARTS, dot, indices, load_sum

BUSY_OUTPUTS = 2**15  # outputs times splits that keep the largest card busy
MIN_SPLIT_STEPS = 4
MAX_SPREAD_ROWS = 256


@dataclass(frozen=True)
class Tile:
    rows: int
    outputs: int
    warps: int
    stages: int  # of loads in flight
    depth: int = 64  # inputs that a dense matrix is read by


def count_splits(matrix: Matrix) -> int:
    steps = triton.cdiv(matrix.inputs, STEP.value)
    wanted = min(BUSY_OUTPUTS // matrix.outputs, steps // MIN_SPLIT_STEPS, MAX_PARTS.value)
    return max(1, int(wanted))


def choose_tile(gpu: Gpu, rows: int, *, dense: bool) -> Tile:
    """The choice changes the speed, and no bit of the result."""
    if gpu.dtype == torch.float32:  # it has no tensor cores, and twice the registers
        return Tile(rows=16, outputs=32, warps=4, stages=2, depth=32)
    if rows <= 16:
        return Tile(rows=16, outputs=64, warps=4, stages=4, depth=128)
    if rows <= 32:
        return Tile(rows=32, outputs=64, warps=4, stages=4)
    if rows <= MAX_SPREAD_ROWS:
        return Tile(rows=64, outputs=64, warps=4, stages=3)
    roomy = gpu.shared_memory > 2**17
    return Tile(rows=128, outputs=128, warps=8, stages=3 if roomy or dense else 2)


def product(
    gpu: Gpu, x: torch.Tensor, matrix: Matrix, residual: torch.Tensor | None
) -> torch.Tensor:
    """`x` has one part, in the card's type."""
    rows = x.shape[1]
    splits = count_splits(matrix)
    spread = rows <= MAX_SPREAD_ROWS
    out = gpu.empty(splits if spread else 1, rows, matrix.outputs, dtype=torch.float32)
    for band in matrix.bands:
        tile = choose_tile(gpu, rows, dense=isinstance(band.weights, DenseWeights))
        gpu.launch(
            _product,
            (triton.cdiv(rows, tile.rows), triton.cdiv(len(band.outputs), tile.outputs), len(out)),
            x=x,
            bias=matrix.bias,
            residual=residual,
            out=out,
            rows=rows,
            inputs=matrix.inputs,
            outputs=matrix.outputs,
            band_start=band.outputs.start,
            band_stop=band.outputs.stop,
            splits=splits,
            residual_parts=0 if residual is None else len(residual),
            **band.weights.arguments(),
            SPREAD=spread,
            ROWS=tile.rows,
            OUTPUTS=tile.outputs,
            DEPTH=tile.depth,
            STAGES=tile.stages,
            num_warps=tile.warps,
        )
    return out


@triton.jit(do_not_specialize=["rows", "splits", "residual_parts"])
def _product(
    x,
    bias,
    residual,
    out,
    rows,
    inputs,
    outputs,
    band_start,
    band_stop,
    splits,
    residual_parts,
    weights,
    high,
    groups,
    blocks,
    padded_outputs,
    exponent,
    BITS: tl.constexpr,
    ZERO: tl.constexpr,
    GROUP: tl.constexpr,
    SPREAD: tl.constexpr,
    ROWS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    DEPTH: tl.constexpr,
    STAGES: tl.constexpr,
):
    # Tiles are [outputs, rows]: only a tensor core's left operand can come straight from registers.
    row = indices(0, ROWS)
    band_row = tl.program_id(1) * OUTPUTS + tl.arange(0, OUTPUTS)
    output = band_start + band_row
    part = tl.program_id(2)
    is_row = row < rows
    is_output = output < band_stop
    x_rows = x + row[:, None] * inputs
    offsets = output[:, None] + row[None, :] * outputs
    mask = is_output[:, None] & is_row[None, :]

    total = tl.zeros((OUTPUTS, ROWS), tl.float32)
    if residual is not None:
        if SPREAD:
            total = load_sum(residual + offsets, mask & (part == 0), residual_parts, rows, outputs)
        else:  # whatever made it had as many rows, and so left one part
            total = tl.load(residual + offsets, mask, 0.0).to(tl.float32)
    if bias is not None:
        total += tl.load(bias + output, is_output & (part == 0), 0.0)[:, None]

    steps = tl.cdiv(inputs, STEP)
    for index in range(1 if SPREAD else splits):
        first = (part + index) * steps // splits
        last = (part + index + 1) * steps // splits
        split = tl.zeros((OUTPUTS, ROWS), tl.float32)
        if BITS is None:
            weight_rows = weights + band_row.to(tl.int64)[:, None] * inputs
            for start in tl.range(first * STEP, last * STEP, DEPTH, num_stages=STAGES):
                column = start + tl.arange(0, DEPTH)[None, :]
                w = tl.load(weight_rows + column, is_output[:, None] & (column < inputs), 0.0)
                values = tl.load(x_rows + column, is_row[:, None] & (column < inputs), 0.0)
                split = dot(w, values.T, split)
        else:
            for step in tl.range(first, last, num_stages=STAGES):
                words = load_step(weights, high, groups, blocks, padded_outputs, step, band_row)
                for run in tl.static_range(RUNS):
                    column = step * STEP + run * RUN + tl.arange(0, RUN)[None, :]
                    w = expand_run(words, exponent, run, BITS, ZERO, GROUP, blocks is not None)
                    values = tl.load(x_rows + column, is_row[:, None] & (column < inputs), 0.0)
                    split = dot(w.to(values.dtype), values.T, split)
        total += split
    tl.store(out + part.to(tl.int64) * rows * outputs + offsets, total, mask)
