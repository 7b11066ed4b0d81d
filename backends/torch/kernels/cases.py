"""Small uses of each kernel, at ragged sizes. A case is built alike on any device."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from backends.checkpoint.quantisation.formats import QUANTS
from backends.checkpoint.random_tensors import random_matrix
from backends.ops.protocol import (
    Activation,
    Attention,
    CacheLayer,
    Device,
    Heads,
    Ops,
    RmsNorm,
    Rows,
    Stage,
)
from backends.ops.rope import Rope

LAYER = CacheLayer(group=0, index=1)


@dataclass(frozen=True)
class Case:
    name: str
    width: int  # of its input
    build: Callable[[Device], Stage]
    heads: Heads | None = None  # if it attends
    encode: Callable[[Device], Stage] | None = None  # what reads the source, for cross-attention
    causal: bool = True  # then it can be fed in chunks
    table: str = "bfloat16"  # the format of the embedding that its input comes from


def product_case(
    forms: Sequence[str], outputs: int, inputs: int, *, residual: bool = False
) -> Case:
    def build(device: Device) -> Stage:
        parts = [random_matrix(outputs, inputs, form, seed) for seed, form in enumerate(forms)]
        matrix = device.matrix(parts, _floats(outputs * len(forms)) if residual else None)
        if residual:
            return lambda ops, x: ops.linear(x, matrix, residual=ops.linear(x, matrix))
        return lambda ops, x: ops.linear(x, matrix)

    name = f"product {'+'.join(forms)} {outputs}x{inputs}" + " with bias and residual" * residual
    return Case(name, inputs, build, table=forms[0])


def norm_case(width: int) -> Case:
    def build(device: Device) -> Stage:
        matrix = device.matrix([random_matrix(width, 1024, "bfloat16")])  # it leaves parts
        norm = _norm(device, width)
        return lambda ops, x: ops.rms_norm(ops.linear(x, matrix), norm)

    return Case(f"norm {width}", 1024, build)


def activation_case(activation: Activation, width: int, *, gated: bool) -> Case:
    def stage(ops: Ops, x: Rows) -> Rows:
        return ops.activate(ops.scale(x, 2 * width**0.5), activation, gated=gated)

    return Case(f"{activation} {width}" + " gated" * gated, width, lambda _: stage)


def softcap_case(width: int) -> Case:
    def stage(ops: Ops, x: Rows) -> Rows:
        return ops.add(x, ops.softcap(ops.scale(x, 3 * width**0.5), 2.0), scale=0.02)

    return Case(f"softcap and add {width}", width, lambda _: stage)


def attention_case(
    heads: Heads, *, window: int | None = None, rotary_dim: int = 0, norms: bool = False
) -> Case:
    def build(device: Device) -> Stage:
        frequencies = np.geomspace(1, 1e-3, rotary_dim // 2, dtype=np.float32)
        attention = Attention(
            heads,
            heads.dim**-0.5,
            LAYER,
            window=window,
            rope=Rope(frequencies) if rotary_dim else None,
            query_norm=_norm(device, heads.dim) if norms else None,
            key_norm=_norm(device, heads.dim, seed=1) if norms else None,
        )
        return partial(_self_attention, attention)

    name = f"attention {_describe(heads)}" + f" window {window}" * bool(window) + " normed" * norms
    return Case(name, _qkv_width(heads), build, heads)


def bias_case(heads: Heads, *, causal: bool) -> Case:
    """T5's attention: its decoder's, or its encoder's, which has no cache."""

    def build(device: Device) -> Stage:
        bias = device.vector(_floats(heads.query_heads, 41))
        cache = LAYER if causal else None
        attention = Attention(heads, heads.dim**-0.5, cache, causal, position_bias=bias)
        return partial(_self_attention, attention)

    name = f"{'decoder' if causal else 'encoder'} attention {_describe(heads)} with bias"
    return Case(name, _qkv_width(heads), build, heads, causal=causal)


def cross_attention_case(heads: Heads) -> Case:
    width = heads.query_heads * heads.dim
    attention: Attention = Attention(heads, heads.dim**-0.5, LAYER, causal=False)

    def encoder(device: Device) -> Stage:
        matrix = device.matrix([random_matrix(2 * heads.kv_heads * heads.dim, width, "bfloat16")])

        def encode(ops: Ops, x: Rows) -> Rows:
            ops.write_kv(ops.linear(ops.scale(x, width**0.5), matrix), attention)
            return x

        return encode

    def attend(ops: Ops, x: Rows) -> Rows:
        return ops.cross_attention(ops.scale(x, width**0.5), attention)

    return Case(f"cross-attention {_describe(heads)}", width, lambda _: attend, heads, encoder)


def trial_cases() -> list[Case]:
    """Every kernel, and every format."""
    return [
        *(product_case([form], 80, 1024) for form in QUANTS),
        product_case(["bfloat16"], 80, 1072, residual=True),
        product_case(["q6_k", "q8_0", "bfloat16"], 71, 256),  # as an odd vocabulary's head is
        norm_case(80),
        activation_case("silu", 136, gated=True),
        activation_case("gelu_tanh", 136, gated=True),
        activation_case("relu", 135, gated=False),
        softcap_case(135),
        attention_case(Heads(2, 2, 96), rotary_dim=96),
        attention_case(Heads(3, 1, 128), rotary_dim=96),
        attention_case(Heads(2, 1, 256), window=70, rotary_dim=256, norms=True),
        bias_case(Heads(2, 2, 64), causal=False),
        bias_case(Heads(2, 2, 128), causal=True),
        cross_attention_case(Heads(2, 2, 64)),
    ]


def _self_attention(attention: Attention, ops: Ops, x: Rows) -> Rows:
    return ops.self_attention(ops.scale(x, _qkv_width(attention.heads) ** 0.5), attention)


def _qkv_width(heads: Heads) -> int:
    return (heads.query_heads + 2 * heads.kv_heads) * heads.dim


def _describe(heads: Heads) -> str:
    return f"{heads.query_heads}/{heads.kv_heads}x{heads.dim}"


def _norm(device: Device, width: int, seed: int = 0) -> RmsNorm:
    return RmsNorm(device.vector(np.exp(_floats(width, seed=seed) / 4, dtype=np.float32)), 1e-5)


def _floats(*shape: int, seed: int = 0) -> NDArray[np.float32]:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)
