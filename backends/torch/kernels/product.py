"""Rows times a matrix, of floats or of any packed format.

The inputs are cut into splits that depend only on the matrix's shape. Each split is summed from its
start to its end, and then the splits are added in order. With few rows, each split has a program
of its own (split-K), so that the whole card reads weights. With many, one program adds them all up.
The arithmetic is the same either way.
"""

from dataclasses import dataclass

import torch
import triton
import triton.language as tl

from backends.torch.kernels.gpu import Gpu
from backends.torch.kernels.matrix import DenseWeights, Matrix
from backends.torch.kernels.packed import RUN, RUNS, STEP, expand_run, load_step
from backends.torch.kernels.primitives import INTERPRETED, MAX_PARTS, dot

BUSY_OUTPUTS = 2**15  # outputs times splits that keep the largest card busy
MIN_SPLIT_STEPS = 4
MAX_SPLIT_K_ROWS = 256


@dataclass(frozen=True)
class Tile:
    rows: int
    outputs: int
    warps: int
    stages: int  # of loads in flight
    depth: int = 64  # inputs that a dense matrix is read by


def split_length(inputs: int, outputs: int) -> int:
    """In inputs. `outputs` are those of one row."""
    steps = triton.cdiv(inputs, STEP.value)
    wanted = min(BUSY_OUTPUTS // outputs, steps // MIN_SPLIT_STEPS, MAX_PARTS.value)
    return int(triton.cdiv(steps, max(1, wanted)) * STEP.value)


def choose_tile(gpu: Gpu, rows: int, *, dense: bool, aligned: bool) -> Tile:
    """The choice changes the speed, and no bit of the result."""
    if INTERPRETED:  # it pays for each program, whatever its size
        return Tile(rows=16 if rows <= 16 else 256, outputs=128, warps=4, stages=1, depth=128)
    if gpu.dtype == torch.float32:  # it has no tensor cores, and twice the registers
        return Tile(rows=16, outputs=32, warps=4, stages=2, depth=32)
    if rows <= 16:
        return Tile(rows=16, outputs=64, warps=4, stages=4, depth=128)
    if rows <= 32 or not aligned:  # without alignment, each element's address takes a register
        return Tile(rows=32, outputs=64, warps=4, stages=4)
    if rows <= MAX_SPLIT_K_ROWS:
        return Tile(rows=64, outputs=64, warps=4, stages=3)
    if gpu.is_hopper:
        return Tile(rows=128, outputs=128, warps=8, stages=3)
    if dense:
        return Tile(rows=128, outputs=64, warps=8, stages=3)
    return Tile(rows=128, outputs=128, warps=8, stages=2)


def product(
    gpu: Gpu, x: torch.Tensor, matrix: Matrix, residual: torch.Tensor | None
) -> torch.Tensor:
    """`x` has one part, in the card's type. The residual has one part, in float32."""
    rows = x.shape[1]
    split = split_length(matrix.inputs, matrix.outputs)
    splits = triton.cdiv(matrix.inputs, split)
    split_k = rows <= MAX_SPLIT_K_ROWS
    out = gpu.empty(splits if split_k else 1, rows, matrix.outputs, dtype=torch.float32)
    for band in matrix.bands:
        dense = isinstance(band.weights, DenseWeights)
        sizes = (matrix.inputs, matrix.outputs, band.outputs.start, band.outputs.stop)
        tile = choose_tile(gpu, rows, dense=dense, aligned=all(size % 16 == 0 for size in sizes))
        gpu.launch(
            _product,
            (triton.cdiv(rows, tile.rows), triton.cdiv(len(band.outputs), tile.outputs), len(out)),
            x=x,
            bias=out if matrix.bias is None else matrix.bias,
            residual=out if residual is None else residual,
            out=out,
            rows=rows,
            inputs=matrix.inputs,
            outputs=matrix.outputs,
            band_start=band.outputs.start,
            band_stop=band.outputs.stop,
            split_length=split,
            bias_length=0 if matrix.bias is None else matrix.outputs,
            residual_rows=0 if residual is None else rows,
            **band.weights.arguments(),
            SPLIT_K=split_k,
            ROWS=tile.rows,
            OUTPUTS=tile.outputs,
            DEPTH=tile.depth if dense else STEP.value,
            STAGES=tile.stages,
            num_warps=tile.warps,
        )
    return out


# A bias and a residual are arguments, not variants, so the trial has fewer to try.
@triton.jit(do_not_specialize=["rows", "residual_rows"])
def _product(
    x: tl.tensor,
    bias: tl.tensor,
    residual: tl.tensor,
    out: tl.tensor,
    rows: tl.tensor,
    inputs: tl.tensor,
    outputs: tl.tensor,
    band_start: tl.tensor,
    band_stop: tl.tensor,
    split_length: tl.tensor,
    bias_length: tl.tensor,
    residual_rows: tl.tensor,
    weights: tl.tensor,
    high: tl.tensor,
    groups: tl.tensor,
    blocks: tl.tensor,
    padded_outputs: tl.tensor,
    exponent: tl.tensor,
    BITS: tl.constexpr,
    ZERO: tl.constexpr,
    GROUP: tl.constexpr,
    SPLIT_K: tl.constexpr,
    ROWS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    DEPTH: tl.constexpr,
    STAGES: tl.constexpr,
) -> None:
    # Tiles are [outputs, rows]: only a tensor core's left operand can come straight from registers.
    first_row = tl.program_id(0).to(tl.int64) * ROWS
    part = tl.program_id(2)
    row = tl.arange(0, ROWS)
    band_row = tl.program_id(1) * OUTPUTS + tl.arange(0, OUTPUTS)
    output = band_start + band_row
    is_row = first_row + row < rows
    is_output = output < band_stop
    x_rows = x + first_row * inputs + row[:, None] * inputs

    total, split = multiply(
        x_rows, is_row, band_row, is_output, inputs, split_length, part,
        weights, high, groups, blocks, padded_outputs, exponent, BITS, ZERO, GROUP,
        SPLIT_K, DEPTH, STAGES,
    )  # fmt: skip

    # The residual and the bias go with the last split.
    is_last = part == tl.num_programs(2) - 1
    offsets = output[:, None] + row[None, :] * outputs
    has_residual = is_output[:, None] & (first_row + row < residual_rows)[None, :] & is_last
    split += tl.load(residual + first_row * outputs + offsets, has_residual, 0.0)
    split += tl.load(bias + output, (output < bias_length) & is_last, 0.0)[:, None]
    out += (part.to(tl.int64) * rows + first_row) * outputs
    tl.store(out + offsets, total + split, is_output[:, None] & is_row[None, :])


@triton.jit
def multiply(
    x_rows: tl.tensor,
    is_row: tl.tensor,
    weight_row: tl.tensor,
    is_output: tl.tensor,
    inputs: tl.tensor,
    split_length: tl.tensor,
    part: tl.tensor,
    weights: tl.tensor,
    high: tl.tensor,
    groups: tl.tensor,
    blocks: tl.tensor,
    padded_outputs: tl.tensor,
    exponent: tl.tensor,
    BITS: tl.constexpr,
    ZERO: tl.constexpr,
    GROUP: tl.constexpr,
    SPLIT_K: tl.constexpr,
    DEPTH: tl.constexpr,
    STAGES: tl.constexpr,
) -> tl.tuple:
    """[outputs, rows] each: the sum of this program's splits but the last, and the last."""
    OUTPUTS: tl.constexpr = is_output.shape[0]
    ROWS: tl.constexpr = is_row.shape[0]
    total = tl.zeros((OUTPUTS, ROWS), tl.float32)
    first = part * split_length
    stop = tl.minimum(first + split_length, inputs) if SPLIT_K else inputs
    split = tl.zeros((OUTPUTS, ROWS), tl.float32)
    for start in tl.range(first, stop, DEPTH, num_stages=STAGES):
        if BITS is None:
            column = start + tl.arange(0, DEPTH)[None, :]
            weight_rows = weights + weight_row.to(tl.int64)[:, None] * inputs
            w = tl.load(weight_rows + column, is_output[:, None] & (column < inputs), 0.0)
            values = tl.load(x_rows + column, is_row[:, None] & (column < inputs), 0.0)
            split = dot(w, values.T, split)
        else:
            step = start // STEP
            words = load_step(weights, high, groups, blocks, padded_outputs, step, weight_row)
            for run in tl.static_range(RUNS):
                column = start + run * RUN + tl.arange(0, RUN)[None, :]
                w = expand_run(words, exponent, run, BITS, ZERO, GROUP, blocks is not None)
                values = tl.load(x_rows + column, is_row[:, None] & (column < inputs), 0.0)
                split = dot(w.to(values.dtype), values.T, split)
        end = start + DEPTH
        if not SPLIT_K and (end % split_length == 0) & (end < inputs):
            total += split
            split = tl.zeros((OUTPUTS, ROWS), tl.float32)
    return total, split
