"""Reads the rows of a matrix that some tokens name."""

import torch
import triton
import triton.language as tl

from backends.torch.kernels.gpu import Gpu
from backends.torch.kernels.matrix import Matrix
from backends.torch.kernels.packed import RUN, RUNS, STEP, expand_run, load_step
from backends.torch.kernels.primitives import indices, rows_per_program


def embed(gpu: Gpu, table: Matrix, tokens: torch.Tensor) -> torch.Tensor:
    (band,) = table.bands
    out = gpu.empty(1, len(tokens), table.inputs, dtype=torch.float32)
    tile_rows = rows_per_program(STEP.value, 1024)
    gpu.launch(
        _embed,
        (triton.cdiv(len(tokens), tile_rows), triton.cdiv(table.inputs, STEP.value)),
        tokens=tokens,
        out=out,
        rows=len(tokens),
        width=table.inputs,
        **band.weights.arguments(),
        ROWS=tile_rows,
    )
    return out


@triton.jit(do_not_specialize=["rows"])
def _embed(
    tokens: tl.tensor,
    out: tl.tensor,
    rows: tl.tensor,
    width: tl.tensor,
    weights: tl.tensor,
    high: tl.tensor,
    groups: tl.tensor,
    blocks: tl.tensor,
    padded_outputs: tl.tensor,
    exponent: tl.tensor,
    BITS: tl.constexpr,
    ZERO: tl.constexpr,
    GROUP: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    row = indices(0, ROWS)
    step = tl.program_id(1)
    is_row = row < rows
    token = tl.load(tokens + row, is_row, 0).to(tl.int64)
    out_rows = out + row[:, None] * width
    if BITS is None:
        column = step * STEP + tl.arange(0, STEP)[None, :]
        mask = is_row[:, None] & (column < width)
        values = tl.load(weights + token[:, None] * width + column, mask)
        tl.store(out_rows + column, values.to(tl.float32), mask)
    else:
        words = load_step(weights, high, groups, blocks, padded_outputs, step, token)
        for run in tl.static_range(RUNS):
            column = step * STEP + run * RUN + tl.arange(0, RUN)[None, :]
            values = expand_run(words, exponent, run, BITS, ZERO, GROUP, blocks is not None)
            tl.store(out_rows + column, values, is_row[:, None] & (column < width))
