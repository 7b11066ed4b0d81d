"""Launches the kernels. Sizes are arguments and not constants, so few variants are compiled."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import mlx.core as mx
import numpy as np
from numpy.typing import ArrayLike

from backends.cache.kinds import PAGE
from backends.mlx.matrix import Dense, Packed
from backends.ops.protocol import Attention, Convolution, DeltaRule, Routing

SOURCES = Path(__file__).parent
LANES = 32  # of a SIMD group
ROW_TILES = (1, 4, 8)  # the rows of a tile share one reading of the weights
COLUMN_TILE = 4
PRODUCT_SIMD_GROUPS = 2  # in a threadgroup
DELTA_SIMD_GROUPS = 4
ELEMENT_THREADS = 64  # in a threadgroup, where each thread has one element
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
        return cls(int_table(extents), int_table(slots))


@dataclass(frozen=True)
class DeltaTables:
    """Which inputs each segment's state takes in. `rings.py` says what a source is."""

    extents: mx.array  # for each segment: its first, first tentative and end step in `sources`
    sources: mx.array
    next_sources: mx.array  # of the journals' rows


class Kernels:
    def __init__(self) -> None:
        dense = "x weights"
        packed = "x codes scales biases"
        self._products = {
            Dense: _kernel("dense_product", dense, prelude="one_matrix"),
            Packed: _kernel("packed_product", packed, prelude="one_matrix"),
        }
        self._expert_products = {
            Dense: _kernel("dense_product", f"{dense} chosen sizes", prelude="chosen_expert"),
            Packed: _kernel("packed_product", f"{packed} chosen sizes", prelude="chosen_expert"),
        }
        self._paged_attention = _kernel(
            "paged_attention", "queries keys values extents slots scale bias sinks"
        )
        self._route = _kernel("route", "logits settings bias scales", "chosen weights")
        self._mix = _kernel("mix_experts", "results weights residual")
        self._convolve = _kernel(
            "convolve", "x history windows next_sources weights bias", "out next_history"
        )
        self._delta_rule = _kernel(
            "delta_rule",
            "qkv ba states journals extents sources next_sources "
            "decay_rates time_bias sizes epsilon",
            "out next_states next_journals",
        )

    def product(self, x: mx.array, part: Dense | Packed) -> mx.array:
        row_tile = next((tile for tile in ROW_TILES if tile >= len(x)), ROW_TILES[-1])
        shape = (len(x), _outputs(part))
        return _product(self._products[type(part)], x, part, shape, row_tile)

    def expert_product(
        self, x: mx.array, part: Dense | Packed, experts: int, chosen: mx.array
    ) -> mx.array:
        """`chosen` is [rows, choices], and the result [rows, choices, outputs]."""
        kernel = self._expert_products[type(part)]
        shape = (chosen.size, _outputs(part) // experts)
        out = _product(kernel, x, part, shape, 1, chosen, int_table([experts]))
        return out.reshape(*chosen.shape, -1)

    def route(self, logits: mx.array, routing: Routing[mx.array]) -> tuple[mx.array, mx.array]:
        """[rows, top_k] each: the experts, and their weights in float32."""
        bias = routing.selection_bias
        scales = routing.scales
        is_softmax = routing.scores == "softmax"
        settings = [routing.top_k, is_softmax, routing.normalise, bias is not None]
        settings.append(scales is not None)
        chosen, weights = self._route(
            inputs=[logits, int_table(settings), _or_unread(bias), _or_unread(scales)],
            template=[("T", logits.dtype)],
            grid=(LANES, len(logits), 1),
            threadgroup=(LANES, 1, 1),
            output_shapes=[(len(logits), routing.top_k)] * 2,
            output_dtypes=[mx.uint32, mx.float32],
        )
        return chosen, weights

    def mix(self, results: mx.array, weights: mx.array, residual: mx.array | None) -> mx.array:
        """`results` is [rows, top_k, width]."""
        rows, _, width = results.shape
        (out,) = self._mix(
            inputs=[results, weights, _or_unread(residual)],
            template=[("T", results.dtype), ("HAS_RESIDUAL", residual is not None)],
            grid=(_tiles(width, ELEMENT_THREADS) * ELEMENT_THREADS, rows, 1),
            threadgroup=(ELEMENT_THREADS, 1, 1),
            output_shapes=[(rows, width)],
            output_dtypes=[results.dtype],
        )
        return out

    def convolve(
        self,
        x: mx.array,
        history: mx.array,
        windows: mx.array,
        next_sources: mx.array,
        convolution: Convolution[mx.array],
    ) -> list[mx.array]:
        """The results, which are activated only if that is by SiLU, and the next rings."""
        rows, width = x.shape
        segments, length, _ = history.shape
        bias = convolution.bias
        columns = _tiles(width, ELEMENT_THREADS) * ELEMENT_THREADS
        return self._convolve(
            inputs=[x, history, windows, next_sources, convolution.weight, _or_unread(bias)],
            template=[
                ("T", x.dtype),
                ("HAS_BIAS", bias is not None),
                ("SILU", convolution.activation == "silu"),
            ],
            grid=(columns, rows + segments * length, 1),
            threadgroup=(ELEMENT_THREADS, 1, 1),
            output_shapes=[x.shape, history.shape],
            output_dtypes=[x.dtype, mx.float32],
        )

    def delta_rule(
        self,
        qkv: mx.array,
        ba: mx.array,
        states: mx.array,
        journals: mx.array,
        tables: DeltaTables,
        rule: DeltaRule[mx.array],
    ) -> list[mx.array]:
        """The results, the next states and the next journals. Heads are multiples of 32 wide."""
        values = rule.value_heads * rule.value_dim
        return self._delta_rule(
            inputs=[
                *(qkv, ba, states, journals),
                *(tables.extents, tables.sources, tables.next_sources),
                *(rule.decay_rates, rule.time_bias),
                int_table([rule.key_heads, rule.tiled]),
                _scalar(rule.NORM_EPSILON),
            ],
            template=[
                ("T", qkv.dtype),
                ("PER_LANE", rule.key_dim // LANES),
                ("COLUMNS", COLUMN_TILE),
            ],
            grid=(LANES, values // COLUMN_TILE, len(states)),
            threadgroup=(LANES, DELTA_SIMD_GROUPS, 1),
            output_shapes=[(len(qkv), values), states.shape, journals.shape],
            output_dtypes=[qkv.dtype, mx.float32, mx.float32],
        )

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
        scale = _scalar(attention.scale)
        bias = _or_unread(attention.position_bias)
        sinks = _or_unread(attention.sinks)
        (out,) = self._paged_attention(
            inputs=[queries, *arena_layer, tables.extents, tables.slots, scale, bias, sinks],
            template=[
                ("T", queries.dtype),
                ("PER_LANE", per_lane),
                ("SPLITS", splits),
                ("PAGE", PAGE),
                ("HAS_BIAS", attention.position_bias is not None),
                ("HAS_SINKS", attention.sinks is not None),
            ],
            grid=(LANES * splits, heads, rows),
            threadgroup=(LANES * splits, 1, 1),
            output_shapes=[queries.shape],
            output_dtypes=[queries.dtype],
        )
        return out


def int_table(values: ArrayLike) -> mx.array:
    flat = np.asarray(values, np.int32).ravel()
    table = np.zeros(max(len(flat), MIN_ELEMENTS), np.int32)
    table[: len(flat)] = flat
    return mx.array(table)


def _kernel(name: str, inputs: str, outputs: str = "out", *, prelude: str = "") -> _Kernel:
    files = [SOURCES / f"{part}.metal" for part in (prelude, name) if part]
    source = "\n".join(file.read_text(encoding="utf-8") for file in files)
    full_name = "_".join(file.stem for file in files)
    return cast(_Kernel, mx.fast.metal_kernel(full_name, inputs.split(), outputs.split(), source))


def _product(
    kernel: _Kernel,
    x: mx.array,
    part: Dense | Packed,
    shape: tuple[int, int],
    row_tile: int,
    *prelude_inputs: mx.array,
) -> mx.array:
    template = [("T", x.dtype), ("ROWS", row_tile), ("COLUMNS", COLUMN_TILE)]
    if isinstance(part, Packed):
        arrays = [*part.arrays[:2], part.arrays[-1]]  # mxfp4's biases are never read
        template += [("BITS", part.bits), ("FP4", part.mode == "mxfp4")]
    else:
        arrays = [part.weight]
    rows, columns = shape
    threadgroups = _tiles(columns, COLUMN_TILE * PRODUCT_SIMD_GROUPS)
    (out,) = kernel(
        inputs=[x, *arrays, *prelude_inputs],
        template=template,
        grid=(LANES, threadgroups * PRODUCT_SIMD_GROUPS, _tiles(rows, row_tile)),
        threadgroup=(LANES, PRODUCT_SIMD_GROUPS, 1),
        output_shapes=[shape],
        output_dtypes=[x.dtype],
    )
    return out


def _outputs(part: Dense | Packed) -> int:
    return len(part.arrays[0] if isinstance(part, Packed) else part.weight)


def _tiles(count: int, tile: int) -> int:
    return -(-count // tile)


def _scalar(value: float) -> mx.array:
    return mx.array(np.full(MIN_ELEMENTS, value, np.float32))


def _or_unread(array: mx.array | None) -> mx.array:
    """A kernel's signature needs an array even for an input that it will not read."""
    return _scalar(0) if array is None else array
