"""A mixture of experts in plain torch: one pass over each expert that some row has chosen."""

import torch
from torch import Tensor
from torch.nn.functional import linear

from backends.ops.protocol import Activation, ClampedSwiglu, Experts, Routing
from backends.torch.activations import ACTIVATIONS
from backends.torch.matrix import Matrix


def mix_experts(x: Tensor, logits: Tensor, experts: Experts[Matrix, Tensor]) -> Tensor:
    routing = experts.routing
    chosen, weights = route(logits, routing)
    # A pair is a row and one of its experts. They are sorted by expert.
    pairs = chosen.flatten().argsort(stable=True)
    counts = chosen.flatten().bincount(minlength=routing.experts).tolist()
    results = x.new_empty(len(pairs), x.shape[1])
    for expert, own in enumerate(pairs.split(counts)):
        if len(own):
            results[own] = _mlp(x[own // routing.top_k], experts, expert)
    weighted = torch.unflatten(results, 0, weights.shape) * weights[..., None]
    return weighted.sum(1).to(x.dtype)


def route(logits: Tensor, routing: Routing[Tensor]) -> tuple[Tensor, Tensor]:
    """[rows, top_k] each: the experts, best first, and their weights."""
    scores = logits.float().softmax(1) if routing.scores == "softmax" else logits.float().sigmoid()
    ranked = scores if routing.selection_bias is None else scores + routing.selection_bias
    chosen = ranked.argsort(dim=1, descending=True, stable=True)[:, : routing.top_k]
    weights = scores.gather(1, chosen)
    if routing.normalise:
        weights = weights / weights.sum(1, keepdim=True)
    if routing.scales is not None:
        weights = weights * routing.scales[chosen]
    return chosen, weights


def _mlp(x: Tensor, experts: Experts[Matrix, Tensor], expert: int) -> Tensor:
    def product(inputs: Tensor, matrix: Matrix) -> Tensor:
        outputs = matrix.outputs // experts.routing.experts
        rows = slice(expert * outputs, (expert + 1) * outputs)
        bias = None if matrix.bias is None else matrix.bias[rows]
        return linear(inputs, matrix.parts[0].rows(rows), bias)

    hidden = _activate(product(x, experts.gate), product(x, experts.up), experts.activation)
    return product(hidden, experts.down)


def _activate(gate: Tensor, up: Tensor, activation: Activation | ClampedSwiglu) -> Tensor:
    if not isinstance(activation, ClampedSwiglu):
        return ACTIVATIONS[activation](gate) * up
    gate = gate.clamp(max=activation.limit)
    up = up.clamp(-activation.limit, activation.limit)
    return gate * torch.sigmoid(activation.alpha * gate) * (up + 1)
