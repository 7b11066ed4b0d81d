"""Small uses of each kernel, at ragged sizes. A case is built alike on any device."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from backends.cache.kinds import MAX_TENTATIVE
from backends.checkpoint.quantisation.formats import QUANTS
from backends.checkpoint.random_tensors import random_matrix
from backends.ops.protocol import (
    Activation,
    Attention,
    CacheLayer,
    ClampedSwiglu,
    Convolution,
    DeltaRule,
    Device,
    Experts,
    Heads,
    LayerNorm,
    Matrix,
    Ops,
    RmsNorm,
    Routing,
    Rows,
    Stage,
    StateArray,
)
from backends.ops.rope import QueryScale, Rope

LAYER = CacheLayer(group=0, index=1)
SWIGLU = ClampedSwiglu(alpha=1.702, limit=1.5)
SPLIT_INPUTS = 1024  # a product of so many leaves parts
EARLIER_FLOATS = 48  # in a state, as if of other layers


@dataclass(frozen=True)
class Case:
    name: str
    width: int  # of its input
    build: Callable[[Device], Stage]
    heads: Heads | None = None  # if it attends
    encode: Callable[[Device], Stage] | None = None  # what reads the source, for cross-attention
    causal: bool = True  # then it can be fed in chunks
    table: str = "bfloat16"  # the format of the embedding that its input comes from
    state: Sequence[StateArray] = ()  # if it is recurrent
    has_picture: bool = False  # then its first sequence is bidirectional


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


def layer_norm_case(width: int) -> Case:
    """As in BERT, the normed rows are both a product's input and its residual."""

    def build(device: Device) -> Stage:
        project = _projection(device, width)
        matrix = device.matrix([random_matrix(width, width, "bfloat16")])
        norm = LayerNorm(_norm(device, width).weight, device.vector(_floats(width, seed=1)), 1e-5)

        def stage(ops: Ops, x: Rows) -> Rows:
            normed = ops.layer_norm(project(ops, x), norm)
            return ops.linear(normed, matrix, residual=normed)

        return stage

    return Case(f"layer norm {width}", SPLIT_INPUTS, build)


def clamp_case(width: int) -> Case:
    def stage(ops: Ops, x: Rows) -> Rows:
        return ops.clamp(ops.scale(x, width**0.5), -0.5, 1.25)

    return Case(f"clamp {width}", width, lambda _: stage)


def activation_case(activation: Activation, width: int, *, gated: bool) -> Case:
    def stage(ops: Ops, x: Rows) -> Rows:
        return ops.activate(ops.scale(x, 2 * width**0.5), activation, gated=gated)

    return Case(f"{activation} {width}" + " gated" * gated, width, lambda _: stage)


def softcap_case(width: int) -> Case:
    def stage(ops: Ops, x: Rows) -> Rows:
        return ops.add(x, ops.softcap(ops.scale(x, 3 * width**0.5), 2.0), scale=0.02)

    return Case(f"softcap and add {width}", width, lambda _: stage)


def gate_case(activation: Activation, width: int, gates: int) -> Case:
    """Of rows that were normed in runs, as a delta rule's are."""

    def build(device: Device) -> Stage:
        project = _projection(device, 2 * width + gates)
        norm = _norm(device, width // 2)

        def stage(ops: Ops, x: Rows) -> Rows:
            x = project(ops, x)
            normed = ops.rms_norm(ops.columns(x, 0, width), norm)
            gated = ops.gate(normed, ops.columns(x, 2 * width, 2 * width + gates), activation)
            return ops.gate(ops.columns(x, width, 2 * width), gated, "identity")

        return stage

    return Case(f"{gates} {activation} gates for {width}", SPLIT_INPUTS, build)


def experts_case(
    forms: Sequence[str],
    routing: Routing,
    width: int,
    inner: int,
    activation: Activation | ClampedSwiglu = "silu",
    *,
    biases: bool = False,
) -> Case:
    """`forms` are those of gate, up and down. `biases` also brings scales and a residual."""
    count = routing.experts

    def matrix(device: Device, outputs: int, inputs: int, form: str, seed: int) -> Matrix:
        bias = _floats(count * outputs, seed=seed) if biases else None
        return device.matrix([random_matrix(count * outputs, inputs, form, seed)], bias)

    def build(device: Device) -> Stage:
        selection_bias = (
            device.vector(_floats(count) * np.float32(0.1), float32=True) if biases else None
        )
        scales = device.vector(np.exp(_floats(count, seed=1) / 4), float32=True) if biases else None
        experts = Experts(
            replace(routing, selection_bias=selection_bias, scales=scales),
            gate=matrix(device, inner, width, forms[0], seed=0),
            up=matrix(device, inner, width, forms[1], seed=1),
            down=matrix(device, width, inner, forms[2], seed=2),
            activation=activation,
        )

        def stage(ops: Ops, x: Rows) -> Rows:
            scaled = ops.scale(x, width**0.5)
            # These are the same on any device. Those of a product could differ, and a choice too.
            logits = ops.columns(scaled, width, width + count)
            residual = ops.columns(x, 0, width) if biases else None
            return ops.experts(ops.columns(scaled, 0, width), logits, experts, residual=residual)

        return stage

    name = f"{routing.top_k} of {count} experts {'+'.join(forms)} {inner}x{width}"
    return Case(name + " with biases" * biases, width + count, build)


def convolution_case(taps: int, width: int, activation: Activation, *, bias: bool) -> Case:
    earlier, history = _state((MAX_TENTATIVE + taps - 1, width))

    def build(device: Device) -> Stage:
        project = _projection(device, width + 16)
        weight = device.vector(_floats(taps, width), float32=True)
        biases = device.vector(_floats(width, seed=1), float32=True) if bias else None
        convolution = Convolution(taps, weight, biases, activation, history)
        return lambda ops, x: ops.convolve(ops.columns(project(ops, x), 0, width), convolution)

    return Case(f"convolution {taps}x{width}", SPLIT_INPUTS, build, state=(earlier, history))


def delta_rule_case(
    key_heads: int, value_heads: int, key_dim: int, value_dim: int, *, tiled: bool = False
) -> Case:
    width = 2 * key_heads * key_dim + value_heads * value_dim
    full_width = width + 2 * value_heads
    arrays = _state((value_heads, key_dim, value_dim), (MAX_TENTATIVE, full_width))

    def build(device: Device) -> Stage:
        project = _projection(device, full_width)
        rates = -np.geomspace(0.01, 2, value_heads, dtype=np.float32)
        rule = DeltaRule(
            key_heads,
            value_heads,
            key_dim,
            value_dim,
            tiled,
            decay_rates=device.vector(rates, float32=True),
            time_bias=device.vector(_floats(value_heads), float32=True),
            state=arrays[1],
            journal=arrays[2],
        )

        def stage(ops: Ops, x: Rows) -> Rows:
            x = project(ops, x)
            return ops.delta_rule(ops.columns(x, 0, width), ops.columns(x, width, full_width), rule)

        return stage

    name = f"delta rule {value_heads}/{key_heads}x{key_dim}x{value_dim}" + " tiled" * tiled
    return Case(name, SPLIT_INPUTS, build, state=arrays)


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


def picture_case(heads: Heads, window: int) -> Case:
    """Gemma's attention: a picture's rows see each other, beside text that stays causal."""
    attention: Attention = Attention(
        heads, heads.dim**-0.5, LAYER, window=window, sees_whole_picture=True
    )
    stage = partial(_self_attention, attention)
    name = f"attention {_describe(heads)} within a picture"
    return Case(name, _qkv_width(heads), lambda _: stage, heads, causal=False, has_picture=True)


def encoder_case(heads: Heads, window: int | None = None) -> Case:
    attention: Attention = Attention(heads, heads.dim**-0.5, None, causal=False, window=window)
    stage = partial(_self_attention, attention)
    name = f"encoder attention {_describe(heads)}" + f" window {window}" * bool(window)
    return Case(name, _qkv_width(heads), lambda _: stage, heads, causal=False)


def sinks_case(heads: Heads) -> Case:
    """Its queries also grow with their positions."""

    def build(device: Device) -> Stage:
        sinks = device.vector(2 + _floats(heads.query_heads))
        scale = QueryScale(beta=0.1, period=8)
        attention = Attention(heads, heads.dim**-0.5, LAYER, query_scale=scale, sinks=sinks)
        return partial(_self_attention, attention)

    return Case(f"attention {_describe(heads)} with sinks", _qkv_width(heads), build, heads)


def shared_keys_case(heads: Heads) -> Case:
    """Gemma 4's attention: it norms its values, and a later layer brings only queries."""
    first_query = _qkv_width(heads)
    width = first_query + heads.query_heads * heads.dim

    def build(device: Device) -> Stage:
        reader = Attention(
            heads,
            heads.dim**-0.5,
            LAYER,
            rope=Rope(np.geomspace(1, 1e-3, heads.dim // 2, dtype=np.float32)),
            query_norm=_norm(device, heads.dim),
            queries_only=True,
        )
        key_norm = _norm(device, heads.dim, seed=1)
        value_norm = _norm(device, heads.dim, seed=2)
        writer = replace(reader, key_norm=key_norm, value_norm=value_norm, queries_only=False)

        def stage(ops: Ops, x: Rows) -> Rows:
            first = ops.self_attention(ops.columns(x, 0, first_query), writer)
            return ops.add(first, ops.self_attention(ops.columns(x, first_query, width), reader))

        return stage

    return Case(f"attention {_describe(heads)} with shared keys", width, build, heads)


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


def format_triples() -> list[list[str]]:
    """Each packed format is in one at least."""
    forms = list(QUANTS)
    return [(forms * 2)[first : first + 3] for first in range(0, len(forms), 3)]


def trial_cases() -> list[Case]:
    """Every kernel, and every format."""
    return [
        *(product_case([form], 80, 1024) for form in QUANTS),
        product_case(["bfloat16"], 80, 1072, residual=True),
        product_case(["q6_k", "q8_0", "bfloat16"], 71, 256),  # as an odd vocabulary's head is
        norm_case(80),
        layer_norm_case(80),
        clamp_case(135),
        activation_case("silu", 136, gated=True),
        activation_case("gelu_tanh", 136, gated=True),
        activation_case("gelu", 135, gated=False),
        activation_case("relu", 135, gated=False),
        softcap_case(135),
        attention_case(Heads(2, 2, 96), rotary_dim=96),
        attention_case(Heads(3, 1, 128), rotary_dim=96),
        attention_case(Heads(2, 1, 256), window=70, rotary_dim=256, norms=True),
        bias_case(Heads(2, 2, 64), causal=False),
        bias_case(Heads(2, 2, 128), causal=True),
        cross_attention_case(Heads(2, 2, 64)),
        picture_case(Heads(2, 1, 64), window=9),
        encoder_case(Heads(2, 2, 72), window=9),
        encoder_case(Heads(2, 2, 32)),  # small heads are compiled with a limit on registers
        sinks_case(Heads(8, 1, 64)),
        shared_keys_case(Heads(2, 1, 512)),
        gate_case("sigmoid", 96, gates=3),
        convolution_case(4, 80, "silu", bias=True),
        delta_rule_case(1, 2, 128, 32),
        experts_case(["bfloat16"] * 3, Routing(5, 2), 1056, 32, SWIGLU, biases=True),
        *(experts_case(forms, Routing(3, 2, "sigmoid"), 256, 256) for forms in format_triples()),
    ]


def _projection(device: Device, outputs: int) -> Stage:
    """It leaves parts. Its scale is a power of two, so that its inputs are not rounded."""
    matrix = device.matrix([random_matrix(outputs, SPLIT_INPUTS, "bfloat16")])
    return lambda ops, x: ops.linear(ops.scale(x, SPLIT_INPUTS**0.5), matrix)


def _state(*shapes: tuple[int, ...]) -> list[StateArray]:
    """An array that no case uses, and then one for each shape."""
    arrays = [StateArray(group=0, index=0, offset=0, shape=(EARLIER_FLOATS,))]
    for shape in shapes:
        arrays.append(StateArray(0, len(arrays), arrays[-1].offset + arrays[-1].size, shape))
    return arrays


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
