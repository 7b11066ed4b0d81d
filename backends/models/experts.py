"""A mixture of experts as a layer's MLP, from any of the forms in which files hold the experts."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from backends.checkpoint.rows import stacked_rows
from backends.models.weights import Projection, Weights
from backends.ops.protocol import Activation, ClampedSwiglu, Experts, Matrix, Ops, Routing, Rows
from backends.protocol import LoadError

# An expert's rows must begin where a kernel's tile does. Those of all real models do.
ALIGNMENT = 32


@dataclass(frozen=True)
class SparseMlp:
    router: Matrix
    experts: Experts

    def __call__(self, ops: Ops, x: Rows, residual: Rows | None = None) -> Rows:
        return ops.experts(x, ops.linear(x, self.router), self.experts, residual=residual)


def are_aligned(*sizes: int) -> bool:
    return all(size % ALIGNMENT == 0 for size in sizes)


def load_experts(
    weights: Weights,
    module: str,
    routing: Routing,
    activation: Activation | ClampedSwiglu,
    *,
    width: int,
    inner: int,
    interleaved: bool = False,
) -> Experts:
    """With `interleaved`, the gate's rows and the others take turns in a fused tensor."""
    count = routing.experts
    if not 0 < routing.top_k <= count:
        raise LoadError(f"its config gives each token {routing.top_k} of its {count} experts")

    def all_experts(name: str, outputs: int, inputs: int) -> Projection:
        if weights.has(f"{module}.0.{name}"):
            modules = [f"{module}.{expert}.{name}" for expert in range(count)]
            return _stacked([weights.projection(each, outputs, inputs) for each in modules])
        return weights.projection(f"{module}.{name}", count, outputs, inputs)

    if weights.has(f"{module}.gate_up_proj"):
        run = 1 if interleaved else inner
        gate, up = all_experts("gate_up_proj", 2 * inner, width).split(run, run)
    else:
        gate = all_experts("gate_proj", inner, width)
        up = all_experts("up_proj", inner, width)
    down = all_experts("down_proj", width, inner)
    return Experts(
        routing, weights.stack([gate]), weights.stack([up]), weights.stack([down]), activation
    )


def _stacked(experts: Sequence[Projection]) -> Projection:
    biases = [expert.bias for expert in experts if expert.bias is not None]
    if 0 < len(biases) < len(experts):
        raise LoadError("only some experts of a layer have a bias")
    bias = np.concatenate(biases) if biases else None
    return Projection(stacked_rows([expert.weight for expert in experts]), bias)
