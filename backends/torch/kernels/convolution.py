"""The short causal convolution, for all segments of a pass in one launch.

Only a segment's first tile reads the ring of earlier inputs. So that tile also stores the new ones,
wherever in the segment they are, and no two programs touch the same part of a ring.
"""

import torch
import triton
import triton.language as tl

from backends.ops.protocol import Convolution
from backends.torch.kernels.activations import activate
from backends.torch.kernels.gpu import Gpu
from backends.torch.kernels.primitives import INTERPRETED, load_sum
from backends.torch.kernels.states import StateTiles, has_state, load_tile


def tiles_for(convolution: Convolution[torch.Tensor]) -> StateTiles:
    """A tile is as long as the ring at least, which no later tile can then reach back to."""
    tile_rows = triton.next_power_of_2(convolution.history.shape[0])
    return StateTiles(convolution.history.group, tile_rows)


def convolve(
    gpu: Gpu, x: torch.Tensor, convolution: Convolution[torch.Tensor], tiles: torch.Tensor
) -> torch.Tensor:
    parts, rows, width = x.shape
    out = gpu.empty(1, rows, width, dtype=torch.float32)
    columns = 512 if INTERPRETED else 32
    gpu.launch(
        _convolve,
        (len(tiles), triton.cdiv(width, columns)),
        x=x,
        tiles=tiles,
        weight=convolution.weight,
        bias=convolution.bias,
        out=out,
        parts=parts,
        rows=rows,
        stride=x.stride(1),
        width=width,
        ring_offset=convolution.history.offset,
        RING_ROWS=convolution.history.shape[0],
        TAPS=convolution.taps,
        ACTIVATION=convolution.activation,
        ROWS=tiles_for(convolution).tile_rows,
        COLUMNS=columns,
    )
    return out


@triton.jit(do_not_specialize=["parts", "rows"])
def _convolve(
    x: tl.tensor,
    tiles: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    parts: tl.tensor,
    rows: tl.tensor,
    stride: tl.tensor,
    width: tl.tensor,
    ring_offset: tl.tensor,
    RING_ROWS: tl.constexpr,
    TAPS: tl.constexpr,
    ACTIVATION: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    state, row_zero, position, end, _, state_end, first_position = load_tile(tiles)
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    is_column = column < width
    own = first_position + tl.arange(0, ROWS)[:, None]
    mask = (own < end) & is_column
    inputs = x + row_zero * stride + column  # these two are at position 0
    ring = state + ring_offset + column

    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for tap in tl.static_range(TAPS):
        seen = own - (TAPS - 1 - tap)
        is_new = seen >= position
        new = load_sum(inputs + seen.to(tl.int64) * stride, mask & is_new, parts, rows, stride)
        old = tl.load(ring + seen % RING_ROWS * width, mask & ~is_new & (seen >= 0), 0.0)
        total += tl.where(is_new, new, old) * tl.load(weight + tap * width + column, is_column, 0.0)
    if bias is not None:
        total += tl.load(bias + column, is_column, 0.0)
    tl.store(out + (row_zero + own) * width + column, activate(total, ACTIVATION), mask)

    if has_state(tiles) & (first_position == position):
        tl.debug_barrier()  # the program's other threads may still be reading the ring
        kept = tl.maximum(position, state_end - (TAPS - 1)) + tl.arange(0, ROWS)[:, None]
        is_kept = (kept < end) & is_column
        values = load_sum(inputs + kept.to(tl.int64) * stride, is_kept, parts, rows, stride)
        tl.store(ring + kept % RING_ROWS * width, values, is_kept)
