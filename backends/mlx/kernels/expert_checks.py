"""Runs the experts' kernels against NumPy, and each row against itself alone."""

from collections.abc import Callable, Iterator

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

from backends.mlx.kernels.comparison import Result, compared, numbers, random_array, sigmoid
from backends.mlx.kernels.launch import Kernels
from backends.mlx.matrix import Dense, Packed
from backends.ops.protocol import Routing

ROWS = 5
TOP_K = 3  # so few that a lone row takes MLX's variant for small arrays
ROUTED_EXPERTS = 70  # more than a SIMD group has lanes
STORED_EXPERTS = 4
OUTPUTS = 10
INPUTS = 192


def check_experts(kernels: Kernels, dtype: str) -> Iterator[Result]:
    yield from check_routing(kernels, dtype)
    yield from check_expert_products(kernels, dtype)
    yield check_mix(kernels, dtype, has_residual=True)
    yield check_mix(kernels, dtype, has_residual=False)


def check_routing(kernels: Kernels, dtype: str) -> Iterator[Result]:
    bias = random_array((ROUTED_EXPERTS,), "float32", seed=2) / 10
    scales = random_array((ROUTED_EXPERTS,), "float32", seed=3)
    routings: dict[str, Routing[mx.array]] = {
        "softmax routing": Routing(ROUTED_EXPERTS, TOP_K, normalise=False),
        "scaled routing": Routing(ROUTED_EXPERTS, TOP_K, scales=scales),
        "sigmoid routing": Routing(ROUTED_EXPERTS, TOP_K, "sigmoid", selection_bias=bias),
    }
    for case, routing in routings.items():
        yield _check_routing(case, kernels, dtype, routing)


def check_expert_products(kernels: Kernels, dtype: str) -> Iterator[Result]:
    dense = random_array((STORED_EXPERTS * OUTPUTS, INPUTS), dtype, seed=1)
    yield _check_product("product of experts", kernels, dtype, Dense(dense), dense)

    codes, scales, biases = mx.quantize(dense, 64, 4)
    weights = mx.dequantize(codes, scales.astype(mx.float32), biases.astype(mx.float32), 64, 4)
    part = Packed([codes, scales, biases], bits=4, group=64)
    yield _check_product("4-bit product of experts", kernels, dtype, part, weights)

    codes, scales = mx.quantize(dense, mode="mxfp4")[:2]
    weights = mx.dequantize(codes, scales, mode="mxfp4", dtype=mx.float32)
    part = Packed([codes, scales], bits=4, group=32, mode="mxfp4")
    yield _check_product("mxfp4 product of experts", kernels, dtype, part, weights)


def check_mix(kernels: Kernels, dtype: str, *, has_residual: bool) -> Result:
    results = random_array((ROWS, TOP_K, 75), dtype, seed=1)
    weights = random_array((ROWS, TOP_K), "float32", seed=2)
    residual = random_array((ROWS, 75), dtype, seed=3)

    def mix(rows: slice) -> mx.array:
        return kernels.mix(results[rows], weights[rows], residual[rows] if has_residual else None)

    want = np.einsum("rkc,rk->rc", numbers(results), numbers(weights))
    return _compared("mix of experts", dtype, want + has_residual * numbers(residual), mix)


def _check_routing(case: str, kernels: Kernels, dtype: str, routing: Routing[mx.array]) -> Result:
    logits = mx.round(2 * random_array((ROWS, routing.experts), dtype, seed=1))  # with many ties
    logits[0] = 0  # and with ties among one lane's experts

    def route(rows: slice) -> mx.array:
        chosen, weights = kernels.route(logits[rows], routing)
        return mx.put_along_axis(mx.zeros(logits[rows].shape), chosen, weights, 1)

    return _compared(case, "float32", _routed(numbers(logits), routing), route)


def _routed(logits: NDArray[np.float64], routing: Routing[mx.array]) -> NDArray[np.float64]:
    """[rows, experts]: the weights, with zeros for the experts that were not chosen."""
    scores = sigmoid(logits)
    if routing.scores == "softmax":
        scores = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    ranked = scores if routing.selection_bias is None else scores + numbers(routing.selection_bias)
    places = np.argsort(-ranked, axis=1, kind="stable").argsort(1)
    weights = np.where(places < routing.top_k, scores, 0)
    if routing.normalise:
        weights /= weights.sum(1, keepdims=True)
    return weights if routing.scales is None else weights * numbers(routing.scales)


def _check_product(
    case: str, kernels: Kernels, dtype: str, part: Dense | Packed, weights: mx.array
) -> Result:
    x = random_array((ROWS, INPUTS), dtype, seed=2)
    chosen = np.random.default_rng(3).integers(0, STORED_EXPERTS, (ROWS, TOP_K), np.uint32)

    def product(rows: slice) -> mx.array:
        return kernels.expert_product(x[rows], part, STORED_EXPERTS, mx.array(chosen[rows]))

    by_expert = numbers(weights).reshape(STORED_EXPERTS, OUTPUTS, INPUTS)
    return _compared(case, dtype, np.einsum("rd,rkcd->rkc", numbers(x), by_expert[chosen]), product)


def _compared(
    case: str, dtype: str, want: NDArray[np.float64], run: Callable[[slice], mx.array]
) -> Result:
    apart = mx.concatenate([run(slice(row, row + 1)) for row in range(ROWS)])
    return compared(case, dtype, want, run(slice(None)), apart)
