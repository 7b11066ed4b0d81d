"""Launches the kernels. Sizes are arguments and not constants, so few variants are compiled."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import mlx.core as mx
import numpy as np

from backends.cache.kinds import PAGE
from backends.mlx.matrix import Dense, Packed
from backends.ops.protocol import Attention

SOURCES = Path(__file__).parent
LANES = 32  # of a SIMD group
ROW_TILES = (1, 4, 8)  # the rows of a tile share one reading of the weights
COLUMN_TILE = 4
PRODUCT_SIMD_GROUPS = 2  # in a threadgroup
MAX_ATTENTION_SPLITS = 16
MAX_SHARED_FLOATS = 4096  # half of a threadgroup's memory
# MLX passes a smaller array in another address space, and so would compile another variant.
MIN_ELEMENTS = 8

_Kernel = Callable[..., list[mx.array]]


@dataclass(frozen=True)
class PageTables:
    """Where the keys of each row lie."""

    extents: mx.array  # for each row: its position, first key, end key, and page 0 in `slots`
    slots: mx.array

    @classmethod
    def of(cls, extents: Sequence[int], slots: Sequence[int]) -> "PageTables":
        return cls(_padded(extents), _padded(slots))


class Kernels:
    def __init__(self) -> None:
        self._dense_product = _kernel("dense_product", "x", "weights")
        self._packed_product = _kernel("packed_product", "x", "codes", "scales", "biases")
        self._paged_attention = _kernel(
            "paged_attention", "queries", "keys", "values", "extents", "slots", "scale", "bias"
        )

    def product(self, x: mx.array, part: Dense | Packed) -> mx.array:
        rows = len(x)
        row_tile = next((tile for tile in ROW_TILES if tile >= rows), ROW_TILES[-1])
        template = [("T", x.dtype), ("ROWS", row_tile), ("COLUMNS", COLUMN_TILE)]
        if isinstance(part, Packed):
            kernel = self._packed_product
            arrays = [*part.arrays[:2], part.arrays[-1]]  # mxfp4's biases are never read
            template += [("BITS", part.bits), ("FP4", part.mode == "mxfp4")]
        else:
            kernel = self._dense_product
            arrays = [part.weight]
        columns = len(arrays[0])
        threadgroups = _tiles(columns, COLUMN_TILE * PRODUCT_SIMD_GROUPS)
        (out,) = kernel(
            inputs=[x, *arrays],
            template=template,
            grid=(LANES, threadgroups * PRODUCT_SIMD_GROUPS, _tiles(rows, row_tile)),
            threadgroup=(LANES, PRODUCT_SIMD_GROUPS, 1),
            output_shapes=[(rows, columns)],
            output_dtypes=[x.dtype],
        )
        return out

    def attend(
        self,
        queries: mx.array,
        arena_layer: Sequence[mx.array],
        tables: PageTables,
        attention: Attention[mx.array],
    ) -> mx.array:
        """The queries and the result are [rows, heads, dim]."""
        rows, heads, dim = queries.shape
        per_lane = _tiles(dim, LANES)
        splits = min(MAX_ATTENTION_SPLITS, MAX_SHARED_FLOATS // (LANES * per_lane))
        scale = mx.array(np.full(MIN_ELEMENTS, attention.scale, np.float32))
        bias = attention.position_bias
        if bias is None:
            bias = scale  # never read, but the signature needs an array
        (out,) = self._paged_attention(
            inputs=[queries, *arena_layer, tables.extents, tables.slots, scale, bias],
            template=[
                ("T", queries.dtype),
                ("PER_LANE", per_lane),
                ("SPLITS", splits),
                ("PAGE", PAGE),
                ("HAS_BIAS", attention.position_bias is not None),
            ],
            grid=(LANES * splits, heads, rows),
            threadgroup=(LANES * splits, 1, 1),
            output_shapes=[queries.shape],
            output_dtypes=[queries.dtype],
        )
        return out


def _kernel(name: str, *inputs: str) -> _Kernel:
    source = (SOURCES / f"{name}.metal").read_text(encoding="utf-8")
    return cast(_Kernel, mx.fast.metal_kernel(name, inputs, ["out"], source))


def _tiles(count: int, tile: int) -> int:
    return -(-count // tile)


def _padded(values: Sequence[int]) -> mx.array:
    padding = [0] * max(MIN_ELEMENTS - len(values), 0)
    return mx.array(np.array([*values, *padding], np.int32))
