"""The activations, for any kernel. Each lets a NaN through to the sampler, which reports it."""

import triton
import triton.language as tl


@triton.jit
def activate(x: tl.tensor, FUNCTION: tl.constexpr) -> tl.tensor:
    if FUNCTION == "silu":
        x *= sigmoid(x)
    elif FUNCTION == "gelu":  # this factor is sqrt(1 / 2)
        x *= 0.5 + 0.5 * tl.erf(0.7071067812 * x)
    elif FUNCTION == "gelu_tanh":  # 1 + tanh(z) is 2 sigmoid(2 z), and this factor is sqrt(8 / pi)
        x *= sigmoid(1.5957691216 * (x + 0.044715 * x * x * x))
    elif FUNCTION == "relu":
        x = tl.where(x < 0, 0.0, x)
    elif FUNCTION == "sigmoid":
        x = sigmoid(x)
    else:
        tl.static_assert(FUNCTION == "identity")
    return x


@triton.jit
def clamped_swiglu(gate: tl.tensor, up: tl.tensor, alpha: tl.tensor, limit: tl.tensor) -> tl.tensor:
    gate = tl.where(gate > limit, limit, gate)
    up = tl.where(up > limit, limit, tl.where(up < -limit, -limit, up))
    return gate * sigmoid(alpha * gate) * (up + 1)


@triton.jit
def sigmoid(x: tl.tensor) -> tl.tensor:
    return 1 / (1 + tl.exp(-tl.where(x < -80, -80.0, x)))  # a maximum would drop a NaN


@triton.jit
def softplus(x: tl.tensor) -> tl.tensor:
    small = tl.exp(-tl.abs(x))
    rounded = 1 + small
    log1p = tl.log(rounded) + (small - (rounded - 1)) / rounded  # with what the sum rounded off
    return tl.where(x < 0, 0.0, x) + log1p
