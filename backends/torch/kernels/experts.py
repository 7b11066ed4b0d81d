"""A mixture of experts, in seven launches for any rows and any routing.

Each program multiplies a group of rows by the one expert that they chose, so no other expert is
read. As in a dense product, a row's sums have one order, whichever rows share its group. Its
experts' results are then added in the order of their ranks.
"""

from dataclasses import dataclass

import torch
import triton
import triton.language as tl

from backends.ops.protocol import Experts
from backends.torch.kernels import elementwise
from backends.torch.kernels.gpu import Gpu
from backends.torch.kernels.matrix import DenseWeights, Matrix
from backends.torch.kernels.packed import STEP
from backends.torch.kernels.primitives import indices, load_sum
from backends.torch.kernels.product import Tile, choose_tile, multiply, split_length
from backends.torch.kernels.routing import GROUP_FIELDS, group_pairs, route

MAX_SPLIT_K_ROWS = 16  # more rows choose enough experts to keep the card busy


@dataclass(frozen=True)
class Grouping:
    """The pairs of a pass, as `group_pairs` leaves them."""

    order: torch.Tensor
    groups: torch.Tensor
    tile: Tile  # it has a row for each pair of a group
    experts: int
    top_k: int


def mix_experts(
    gpu: Gpu,
    x: torch.Tensor,
    logits: torch.Tensor,
    experts: Experts[Matrix, torch.Tensor],
    residual: torch.Tensor | None,
    spare_rows: torch.Tensor,
) -> torch.Tensor:
    """`x` has one part, in the card's type. The residual has one part, in float32."""
    routing = experts.routing
    chosen, weights = route(gpu, logits, routing, spare_rows)
    tile = _choose_tile(gpu, len(chosen))
    order, groups = group_pairs(gpu, chosen, routing.experts, tile.rows)
    grouping = Grouping(order, groups, tile, routing.experts, routing.top_k)
    hidden = grouped_product(gpu, x, [experts.gate, experts.up], grouping)
    hidden = elementwise.apply(gpu, hidden, experts.activation, gpu.dtype, gated=True)
    results = grouped_product(gpu, hidden, [experts.down], grouping)
    return _weighted_sum(gpu, results, weights, residual)


def grouped_product(
    gpu: Gpu, x: torch.Tensor, matrices: list[Matrix], grouping: Grouping
) -> torch.Tensor:
    """For each pair, the matrices' outputs side by side. `x` has each row, or else each pair."""
    pairs = len(grouping.order)
    tile = grouping.tile
    inputs = matrices[0].inputs
    outputs = matrices[0].outputs // grouping.experts
    split = split_length(inputs, outputs * grouping.top_k)
    split_k = pairs <= MAX_SPLIT_K_ROWS * grouping.top_k
    parts = triton.cdiv(inputs, split) if split_k else 1
    out = gpu.empty(parts, pairs, outputs * len(matrices), dtype=torch.float32)
    for matrix, own_out in zip(matrices, out.split(outputs, 2), strict=True):
        (band,) = matrix.bands
        gpu.launch(
            _grouped_product,
            (len(grouping.groups), triton.cdiv(outputs, tile.outputs), parts),
            x=x,
            order=grouping.order,
            pair_groups=grouping.groups,
            bias=out if matrix.bias is None else matrix.bias,
            out=own_out,
            pairs=pairs,
            pairs_per_row=pairs // x.shape[1],
            inputs=inputs,
            outputs=outputs,
            out_stride=out.shape[2],
            split_length=split,
            bias_length=0 if matrix.bias is None else outputs,
            **band.weights.arguments(),
            SPLIT_K=split_k,
            ROWS=tile.rows,
            OUTPUTS=tile.outputs,
            DEPTH=tile.depth if isinstance(band.weights, DenseWeights) else STEP.value,
            STAGES=tile.stages,
            num_warps=tile.warps,
        )
    return out


def _choose_tile(gpu: Gpu, rows: int) -> Tile:
    """An expert gets only a share of the rows, so it takes the tile of a smaller dense product."""
    if rows > MAX_SPLIT_K_ROWS:
        rows = 32 if rows <= 256 else 64
    return choose_tile(gpu, rows, dense=False, aligned=True)


def _weighted_sum(
    gpu: Gpu, results: torch.Tensor, weights: torch.Tensor, residual: torch.Tensor | None
) -> torch.Tensor:
    parts, _, width = results.shape
    rows, top_k = weights.shape
    out = gpu.empty(1, rows, width, dtype=torch.float32)
    tile_rows, columns = elementwise.element_tile(width, 128)
    gpu.launch(
        _sum_by_rank,
        (triton.cdiv(rows, tile_rows), triton.cdiv(width, columns)),
        results=results,
        weights=weights,
        residual=residual,
        out=out,
        parts=parts,
        rows=rows,
        width=width,
        TOP_K=top_k,
        ROWS=tile_rows,
        COLUMNS=columns,
    )
    return out


@triton.jit(do_not_specialize=["pairs", "pairs_per_row"])
def _grouped_product(
    x: tl.tensor,
    order: tl.tensor,
    pair_groups: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    pairs: tl.tensor,
    pairs_per_row: tl.tensor,
    inputs: tl.tensor,
    outputs: tl.tensor,
    out_stride: tl.tensor,
    split_length: tl.tensor,
    bias_length: tl.tensor,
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
    fields = pair_groups + tl.program_id(0) * GROUP_FIELDS
    expert = tl.load(fields)
    start = tl.load(fields + 1)
    stop = tl.load(fields + 2)
    if start >= stop:
        return

    part = tl.program_id(2)
    place = start + tl.arange(0, ROWS)
    is_pair = place < stop
    pair = tl.load(order + place, is_pair, 0)
    x_rows = x + (pair // pairs_per_row).to(tl.int64)[:, None] * inputs
    output = tl.program_id(1) * OUTPUTS + tl.arange(0, OUTPUTS)
    is_output = output < outputs
    # Packed weights are read without a mask, so a ragged tile wraps round within its expert.
    weight_row = expert * outputs + output % outputs

    total, split = multiply(
        x_rows, is_pair, weight_row, is_output, inputs, split_length, part,
        weights, high, groups, blocks, padded_outputs, exponent, BITS, ZERO, GROUP,
        SPLIT_K, DEPTH, STAGES,
    )  # fmt: skip

    has_bias = (output < bias_length) & (part == tl.num_programs(2) - 1)
    split += tl.load(bias + weight_row, has_bias, 0.0)[:, None]
    out += (part.to(tl.int64) * pairs + pair)[None, :] * out_stride
    tl.store(out + output[:, None], total + split, is_output[:, None] & is_pair[None, :])


@triton.jit(do_not_specialize=["parts", "rows"])
def _sum_by_rank(
    results: tl.tensor,
    weights: tl.tensor,
    residual: tl.tensor,
    out: tl.tensor,
    parts: tl.tensor,
    rows: tl.tensor,
    width: tl.tensor,
    TOP_K: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    row = indices(0, ROWS)[:, None]
    column = indices(1, COLUMNS)[None, :]
    mask = (row < rows) & (column < width)
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for rank in tl.static_range(TOP_K):
        pair = row * TOP_K + rank
        result = load_sum(results + pair * width + column, mask, parts, rows * TOP_K, width)
        total += tl.load(weights + pair, row < rows, 0.0) * result
    if residual is not None:
        total += tl.load(residual + row * width + column, mask, 0.0)
    tl.store(out + row * width + column, total, mask)
