"""The activations in MLX. Compiled with what they gate, each takes one launch."""

import math
from collections.abc import Callable, Mapping
from functools import partial

import mlx.core as mx
from mlx.nn.layers import activations

from backends.ops.protocol import Activation, ClampedSwiglu


@partial(mx.compile, shapeless=True)
def _gelu(x: mx.array) -> mx.array:
    """MLX's own adds 1 to the error function in 16 bits, which leaves little of a negative x."""
    wide = x.astype(mx.float32)
    return (wide * (1 + mx.erf(wide * math.sqrt(0.5))) / 2).astype(x.dtype)


ACTIVATIONS: Mapping[Activation, Callable[[mx.array], mx.array]] = {
    "silu": activations.silu,
    "gelu": _gelu,
    "gelu_tanh": activations.gelu_approx,
    "relu": activations.relu,
    "sigmoid": mx.sigmoid,
    "identity": lambda x: x,
}


def activate_gated(
    gate: mx.array, up: mx.array, activation: Activation | ClampedSwiglu
) -> mx.array:
    if isinstance(activation, ClampedSwiglu):
        return _clamped_swiglu(gate, up, activation.alpha, activation.limit)
    return _gated(gate, up, activation)


@partial(mx.compile, shapeless=True)
def _gated(gate: mx.array, up: mx.array, activation: Activation) -> mx.array:
    return ACTIVATIONS[activation](gate) * up


@partial(mx.compile, shapeless=True)
def _clamped_swiglu(gate: mx.array, up: mx.array, alpha: float, limit: float) -> mx.array:
    gate = mx.minimum(gate, limit)
    up = mx.clip(up, -limit, limit)
    return gate * mx.sigmoid(alpha * gate) * (up + 1)
