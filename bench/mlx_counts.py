"""Counts the launches and bytes of one decode step on MLX, for a Llama-3-8B shape.

    python -m bench.mlx_counts

The step's graph is exported and never evaluated, so this needs no Mac, and measures no time.
"""

import io
import json
import re
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from math import prod
from typing import Any
from unittest.mock import patch

import mlx.core as mx
import numpy as np
from mlx.utils import tree_flatten, tree_map
from numpy.typing import NDArray

from backends.cache.tables import StateTable
from backends.checkpoint.random_tensors import random_matrix
from backends.checkpoint.tensors import Tensor
from backends.mlx.device import MlxDevice
from backends.mlx.kernels.launch import Kernels
from backends.mlx.matrix import Dense, Matrix, Packed, load_part, runs_of_one_format
from backends.mlx.recurrent import state_arrays
from backends.models.random_llama import reserved_caches
from backends.models.runner import Runner
from backends.ops.protocol import Segment
from backends.protocol import SamplingParams, Span
from bench.llama_8b import LLAMA_3_8B, weight_bytes

POSITIONS = (100, 71, 120, 83, 97, 66, 109, 90)  # of the streams
VIEWS = {
    *("Broadcast", "ExpandDims", "Flatten", "Reshape", "Slice"),
    *("Split", "Squeeze", "Transpose", "Unflatten", "View"),
}
NEED_CONTIGUOUS = {"norm", "rope", "attention"}  # their first input
OUR_KERNELS = ("paged_attention", "route", "mix_experts", "convolve", "delta_rule", "_product")
COMPILED = type(mx.compile(abs))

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
    """An overlapped pass of streams that also shared the last one, which is the usual step."""
    caches = reserved_caches(runner, [position + 1 for position in positions])
    spans = [
        Span(cache, position, [1], [SamplingParams()], invariant=seeded, tentative=1)
        for cache, position in zip(caches, positions, strict=True)
    ]
    for span in spans:
        for table in span.cache.tables:
            if isinstance(table, StateTable):
                table.pages[0].resumable = range(span.position - 1, span.position + 1)
    mx.eval(state_arrays([Segment(span.cache, span.position, 1) for span in spans]))
    return pass_graph(runner, spans)


def pass_graph(runner: Runner, spans: Sequence[Span]) -> list[Node]:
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
            cuts_rows = node.op in ("Slice", "Split") and shape[1:] != node.outputs[0][1][1:]
            if node.op == "Broadcast" or (cuts_rows and shape[0] > 1) or name in strided:
                strided.update(output for output, _, _ in node.outputs)
        elif node.op == "Concatenate":
            total += len(node.inputs)
        elif node.op in NEED_CONTIGUOUS and name in strided:
            total += 2
        elif node.op.endswith(OUR_KERNELS):
            total += 1 + sum(operand in strided for operand, _, _ in node.inputs)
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
    """MLX's Linux build expands the fast ops, and no build exports compiled ones or a copy."""

    def attention(*qkv: mx.array, mask: mx.array | str | None = None, **_: object) -> mx.array:
        if not isinstance(mask, mx.array):
            return one_launch("attention", *qkv)
        rows, heads, queries, _dim = qkv[0].shape
        if rows > 1 and mask.shape[1] < heads:  # Metal copies it out for each head
            copied = mx.broadcast_to(mask, (rows, heads, queries, mask.shape[-1]))
            mask = one_launch("copy", mask, like=copied)
        return one_launch("attention", *qkv, mask)

    def norm(x: mx.array, weight: mx.array | None, *_: object, **__: object) -> mx.array:
        return one_launch("norm", x) if weight is None else one_launch("norm", x, weight)

    def dequantize(*arguments: Any, **named: Any) -> mx.array:
        arrays = [each for each in (*arguments, *named.values()) if isinstance(each, mx.array)]
        return one_launch("dequantize", *arrays, like=expanded(*arguments, **named))

    expanded = mx.dequantize
    fast_ops = patch.multiple(
        mx.fast,
        rms_norm=norm,
        rope=lambda x, *_, **__: one_launch("rope", x),
        scaled_dot_product_attention=attention,
    )
    other_ops = patch.multiple(
        mx, dequantize=dequantize, contiguous=lambda x: one_launch("contiguous", x)
    )
    with fast_ops, other_ops, _compiled_as_launches():
        yield


@contextmanager
def _compiled_as_launches() -> Iterator[None]:
    """Each compiled function of the backend and of mlx-lm gives way to as many launches."""
    exporter = threading.current_thread()

    def stand_in(function: Callable[..., mx.array]) -> Callable[..., mx.array]:
        def call(*arguments: Any, **named: Any) -> mx.array:
            if threading.current_thread() is not exporter:  # one such function calls another
                return function(*arguments, **named)
            # Compiled within the export, it would keep these shapes for all later calls.
            like = compiler.submit(function, *tree_map(_new_leaf, arguments), **named).result()
            inputs = [each for _, each in tree_flatten(arguments) if isinstance(each, mx.array)]
            for _ in range(sum(op not in VIEWS for op in ops_of(like))):
                inputs = [one_launch("compiled", *inputs, like=like)]
            return inputs[0]

        return call

    with ThreadPoolExecutor(1) as compiler, ExitStack() as patches:
        for module_name, module in list(sys.modules.items()):
            if module_name.startswith(("backends.mlx.", "mlx_lm.models.", "mlx.nn")):
                for name, value in list(vars(module).items()):
                    if isinstance(value, COMPILED):
                        patches.enter_context(patch.object(module, name, stand_in(value)))
        yield


def ops_of(array: mx.array) -> list[str]:
    graph = io.StringIO()
    mx.export_to_dot(graph, array)
    return re.findall(r'label ="(\w+)"', graph.getvalue())


def _new_leaf(value: object) -> object:
    """An array of the same shape and type, without the graph that led to it."""
    if not isinstance(value, mx.array):
        return value
    return mx.array(np.zeros(value.shape, np.float32), value.dtype)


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
