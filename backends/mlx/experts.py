"""A mixture of experts. The choice of experts stays on the device, so nothing waits for it.

A pair is a row and one of its experts.
"""

from collections.abc import Callable
from functools import partial

import mlx.core as mx

from backends.mlx.activations import activate_gated
from backends.mlx.kernels.launch import Kernels
from backends.mlx.matrix import Dense, Matrix, Packed
from backends.ops.protocol import Experts, Routing

# With this many pairs for each expert, MLX multiplies all of an expert's rows in one go if they are
# sorted. With fewer, it reads the weights for each pair either way.
MIN_SORTED_PAIRS = 4

# From x [rows, inputs], weights, their count of experts, and the chosen ones [rows, choices], to
# [rows, choices, outputs].
_Product = Callable[[mx.array, Dense | Packed, int, mx.array], mx.array]


class BatchExperts:
    """What the layers share in a pass."""

    def __init__(self, kernels: Kernels | None, *, invariant: bool) -> None:
        self._kernels = kernels
        self._invariant = invariant
        self._row_indices: dict[int, mx.array] = {}  # by their count

    def __call__(
        self,
        x: mx.array,
        logits: mx.array,
        experts: Experts[Matrix, mx.array],
        residual: mx.array | None,
    ) -> mx.array:
        if self._kernels:
            chosen, weights = self._kernels.route(logits, experts.routing)
            return self._kernels.mix(self._results(x, chosen, experts), weights, residual)
        chosen, weights = route(logits, experts.routing)
        results = self._results(x, chosen, experts)
        if residual is None:
            return (weights[:, None] @ results).squeeze(1)
        return mx.addmm(residual[:, None], weights[:, None], results).squeeze(1)

    def _results(
        self, x: mx.array, chosen: mx.array, experts: Experts[Matrix, mx.array]
    ) -> mx.array:
        """[rows, top_k, width]"""
        if self._kernels and self._invariant:
            return _mlp(x, chosen, experts, self._kernels.expert_product)
        if chosen.size < MIN_SORTED_PAIRS * experts.routing.experts:
            return _mlp(x, chosen, experts, self._unsorted_product)
        order = mx.argsort(chosen.flatten())
        rows = mx.take(x, order // experts.routing.top_k, 0)
        results = _mlp(rows, chosen.flatten()[order][:, None], experts, _gathered_product)
        return mx.take(results, mx.argsort(order), 0).reshape(*chosen.shape, -1)

    def _unsorted_product(
        self, x: mx.array, part: Dense | Packed, count: int, chosen: mx.array
    ) -> mx.array:
        # Left to count the rows itself, MLX would take a launch for that in each product.
        if len(x) not in self._row_indices:
            self._row_indices[len(x)] = mx.arange(len(x), dtype=mx.uint32)[:, None]
        return _gathered_product(x, part, count, chosen, self._row_indices[len(x)])


def route(logits: mx.array, routing: Routing[mx.array]) -> tuple[mx.array, mx.array]:
    """[rows, top_k] each: the experts, best first, and their weights."""
    is_softmax = routing.scores == "softmax"
    if is_softmax and routing.normalise and routing.selection_bias is None:
        chosen = _best(-logits, routing.top_k)  # the other experts' scores would cancel out
        weights = mx.softmax(mx.take_along_axis(logits, chosen, 1), 1, precise=True)
    else:
        scores = mx.softmax(logits.astype(mx.float32), 1) if is_softmax else _sigmoid(logits)
        chosen = _best(_costs(scores, routing.selection_bias), routing.top_k)
        weights = mx.take_along_axis(scores, chosen, 1)
        if routing.normalise:
            weights = weights / weights.sum(1, keepdims=True)
    if routing.scales is not None:
        return chosen, _scaled(weights, routing.scales[chosen], logits)
    return chosen, weights.astype(logits.dtype)


def _best(costs: mx.array, count: int) -> mx.array:
    """The sort is stable, so the lower index wins a tie."""
    return mx.argsort(costs, 1)[:, :count]


def _mlp(
    x: mx.array, chosen: mx.array, experts: Experts[Matrix, mx.array], product: _Product
) -> mx.array:
    count = experts.routing.experts

    def linear(inputs: mx.array, matrix: Matrix, indices: mx.array) -> mx.array:
        out = product(inputs, matrix.parts[0], count, indices)
        if matrix.bias is None:
            return out
        return out + mx.take(matrix.bias.reshape(count, -1), indices, 0)

    gate = linear(x, experts.gate, chosen)
    up = linear(x, experts.up, chosen)
    hidden = activate_gated(gate, up, experts.activation)
    results = linear(hidden.flatten(0, 1), experts.down, chosen.reshape(-1, 1))
    return results.reshape(*chosen.shape, -1)


def _gathered_product(
    x: mx.array, part: Dense | Packed, count: int, chosen: mx.array, rows: mx.array | None = None
) -> mx.array:
    """Without `rows`, each row of x has one choice, and the choices are sorted."""
    x = x[:, None, None]
    if isinstance(part, Dense):
        return _dense_product(x, mx.unflatten(part.weight, 0, (count, -1)), rows, chosen).squeeze(2)
    codes, scales, *biases = (mx.unflatten(array, 0, (count, -1)) for array in part.arrays)
    return mx.gather_qmm(
        x,
        codes,
        scales,
        biases[0] if biases else None,
        lhs_indices=rows,
        rhs_indices=chosen,
        group_size=part.group,
        bits=part.bits,
        mode=part.mode,
        sorted_indices=rows is None,
    ).squeeze(2)


def _dense_product(
    x: mx.array, weights: mx.array, rows: mx.array | None, chosen: mx.array
) -> mx.array:
    dtype = x.dtype
    if dtype != mx.float32 and mx.default_device() == mx.Device(mx.cpu):
        # There MLX gathers only float32. A step of few pairs widens only their experts.
        if chosen.size < len(weights):
            weights = mx.take(weights, chosen.flatten(), 0)
            chosen = mx.arange(chosen.size).reshape(chosen.shape)
        x = x.astype(mx.float32)
        weights = weights.astype(mx.float32)
    out = mx.gather_mm(x, weights.swapaxes(1, 2), rows, chosen, sorted_indices=rows is None)
    return out.astype(dtype)


@partial(mx.compile, shapeless=True)
def _sigmoid(logits: mx.array) -> mx.array:
    return mx.sigmoid(logits.astype(mx.float32))


@partial(mx.compile, shapeless=True)
def _costs(scores: mx.array, bias: mx.array | None) -> mx.array:
    return -scores if bias is None else -(scores + bias)


@partial(mx.compile, shapeless=True)
def _scaled(weights: mx.array, scales: mx.array, like: mx.array) -> mx.array:
    return (weights * scales).astype(like.dtype)
