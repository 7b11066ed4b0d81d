"""Counts the launches and bytes of one decode step on MLX, for a Llama-3-8B shape.

    python -m bench.mlx_counts

The step's graph is exported and never evaluated, so this needs no Mac, and measures no time.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from math import prod
from typing import Any
from unittest.mock import patch

import mlx.core as mx
import numpy as np
from mlx.utils import tree_flatten
from numpy.typing import NDArray

from backends.checkpoint.random_tensors import random_matrix
from backends.checkpoint.tensors import Tensor
from backends.mlx.device import MlxDevice
from backends.mlx.kernels.launch import Kernels
from backends.mlx.matrix import Dense, Matrix, Packed, load_part, runs_of_one_format
from backends.mlx.ops import GATED_ACTIVATIONS
from backends.models.random_llama import reserved_caches
from backends.models.runner import Runner
from backends.protocol import SamplingParams, Span
from bench.llama_8b import LLAMA_3_8B, weight_bytes

POSITIONS = (100, 71, 120, 83, 97, 66, 109, 90)  # of the streams
VIEWS = {
    *("Broadcast", "ExpandDims", "Flatten", "Reshape", "Slice"),
    *("Split", "Squeeze", "Transpose", "Unflatten", "View"),
}
NEED_CONTIGUOUS = {
    "norm",
    "rope",
    "attention",
    "paged_attention",
    "dense_product",
    "packed_product",
}

Operand = tuple[str, tuple[int, ...], mx.Dtype]  # its name in the graph, its shape and its type


@dataclass(frozen=True)
class Node:
    op: str
    inputs: Sequence[Operand]
    outputs: Sequence[Operand]


def counts() -> dict[str, Any]:
    """For each format: on the stock ops, on the kernels, and for seeded streams on the kernels."""
    report: dict[str, Any] = {}
    for form in ("q4_k_m", "bfloat16"):
        model = replace(LLAMA_3_8B, form=form)
        weights = weight_bytes(model)
        stock = model.on(ShapesOnlyDevice("metal", "bfloat16"))
        with_kernels = model.on(ShapesOnlyDevice("metal", "bfloat16", Kernels()))
        report[form] = {
            "weight_bytes": weights,
            "stock": _path_counts(stock, weights, seeded=False),
            "kernels": _path_counts(with_kernels, weights, seeded=False),
            "kernels_seeded": _path_counts(with_kernels, weights, seeded=True),
        }
    return report


def _path_counts(runner: Runner, weights: int, *, seeded: bool) -> dict[str, float]:
    one = decode_graph(runner, POSITIONS[:1], seeded=seeded)
    eight = decode_graph(runner, POSITIONS, seeded=seeded)
    return {
        "launches_1_stream": launches(one),
        "launches_8_streams": launches(eight),
        "launches_8_over_1": round(launches(eight) / launches(one), 3),
        "bytes_1_stream": bytes_moved(one, POSITIONS[:1]),
        "bytes_over_weights_1_stream": round(bytes_moved(one, POSITIONS[:1]) / weights, 3),
        "bytes_over_weights_8_streams": round(bytes_moved(eight, POSITIONS) / weights, 3),
    }


class ShapesOnlyDevice(MlxDevice):
    """Loads one row of each matrix, and repeats it by a view that takes no memory."""

    def matrix(
        self,
        parts: Sequence[Tensor],
        bias: NDArray[np.float32] | None = None,
        *,
        has_outliers: bool = False,
    ) -> Matrix:
        loaded: list[Dense | Packed] = []
        for run in runs_of_one_format(parts):
            rows = sum(tensor.shape[0] for tensor in run)
            row = load_part([random_matrix(1, run[0].shape[1], run[0].format)], self._dtype)
            if isinstance(row, Packed):
                loaded.append(replace(row, arrays=[repeated(each, rows) for each in row.arrays]))
            else:
                loaded.append(Dense(repeated(row.weight, rows)))
        return Matrix(loaded, None if bias is None else self.vector(bias))


def repeated(row: mx.array, rows: int) -> mx.array:
    view = mx.broadcast_to(row, (rows, row.shape[1]))
    mx.eval(view)
    return view


def decode_graph(runner: Runner, positions: Sequence[int], *, seeded: bool) -> list[Node]:
    caches = reserved_caches(runner, [position + 1 for position in positions])
    spans = [
        Span(cache, position, [1], [SamplingParams()], invariant=seeded)
        for cache, position in zip(caches, positions, strict=True)
    ]

    def step() -> list[mx.array]:
        started: list[object] = []
        with patch.object(mx, "async_eval", lambda *arrays: started.append(arrays)):
            runner.submit(spans)
        return [array for _, array in tree_flatten(started)]

    return graph_of(step)


def graph_of(step: Callable[[], list[mx.array]]) -> list[Node]:
    records: list[dict[str, Any]] = []
    with _fused_as_on_metal():
        mx.export_function(records.append, step)
    return [
        Node(_op(record), record["inputs"], record["outputs"])
        for record in records
        if record["type"] == "primitive"
    ]


def launches(graph: Sequence[Node]) -> int:
    """One for each op but a view, and one for each copy that Metal makes inside an op."""
    strided: set[str] = set()
    total = 0
    for node in graph:
        name, shape, _ = node.inputs[0] if node.inputs else ("", (), None)
        if node.op in VIEWS:
            has_gaps = node.op == "Broadcast" or (node.op == "Split" and shape[0] > 1)
            if has_gaps or name in strided:
                strided.update(output for output, _, _ in node.outputs)
        elif node.op == "Concatenate":
            total += len(node.inputs)
        elif node.op in NEED_CONTIGUOUS and name in strided:
            total += 2
        else:
            total += 1
    return total


def bytes_moved(graph: Sequence[Node], positions: Sequence[int]) -> int:
    """Each launch reads its inputs once, and writes its outputs."""
    total = 0
    for node in graph:
        read = list(map(_bytes, node.inputs))
        written = sum(map(_bytes, node.outputs))
        if node.op in ("Gather", "GatherAxis"):  # it reads only what it takes
            read[0] = written
        elif node.op in ("SliceUpdate", "ScatterAxis"):  # in place
            read[0] = 0
            written = read[-1]
        elif node.op == "paged_attention":  # of an arena, it reads only the streams' own keys
            share = sum(position + 1 for position in positions) / node.inputs[1][1][2]
            read[1] = read[2] = int(read[1] * share)
        if node.op not in VIEWS:
            total += sum(read) + written
    return total


def one_launch(name: str, *inputs: mx.array, like: mx.array | None = None) -> mx.array:
    """A node that reads the inputs. Its shape and type are the first one's, or those of `like`."""
    like = inputs[0] if like is None else like
    names = [f"input{index}" for index in range(len(inputs))]
    (out,) = mx.fast.metal_kernel(name, names, ["out"], "")(
        inputs=list(inputs),
        grid=(1, 1, 1),
        threadgroup=(1, 1, 1),
        output_shapes=[like.shape],
        output_dtypes=[like.dtype],
    )
    return out


@contextmanager
def _fused_as_on_metal() -> Iterator[None]:
    """MLX's Linux build expands the fast ops, and no build can export a compiled function."""

    def attention(*qkv: mx.array, mask: mx.array | str | None = None, **_: object) -> mx.array:
        if not isinstance(mask, mx.array):
            return one_launch("attention", *qkv)
        rows, heads, queries, _dim = qkv[0].shape
        if rows > 1 and mask.shape[1] < heads:  # Metal copies it out for each head
            copied = mx.broadcast_to(mask, (rows, heads, queries, mask.shape[-1]))
            mask = one_launch("copy", mask, like=copied)
        return one_launch("attention", *qkv, mask)

    def dequantize(*arguments: Any, **options: Any) -> mx.array:
        return one_launch("dequantize", *arguments[:3], like=expanded(*arguments, **options))

    expanded = mx.dequantize
    fast_ops = patch.multiple(
        mx.fast,
        rms_norm=lambda x, weight, *_, **__: one_launch("norm", x, weight),
        rope=lambda x, *_, **__: one_launch("rope", x),
        scaled_dot_product_attention=attention,
    )
    activations = patch.dict(GATED_ACTIVATIONS, silu=lambda *x: one_launch("activation", *x))
    with fast_ops, activations, patch.object(mx, "dequantize", dequantize):
        yield


def _op(record: dict[str, Any]) -> str:
    """A custom kernel goes by its own name, without the types that MLX appends."""
    if record["name"] != "CustomKernel":
        return str(record["name"])
    name = record["arguments"][0].removeprefix("custom_kernel_")
    return str(name.partition("_bfloat16")[0].partition("_float")[0].rstrip("_"))


def _bytes(operand: Operand) -> int:
    _, shape, dtype = operand
    return prod(shape) * dtype.size


if __name__ == "__main__":
    print(json.dumps(counts(), indent=2))
