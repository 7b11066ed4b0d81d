"""The decoder of Llama, Mistral, Qwen2, Qwen3 and Phi-3, as a backend on any device."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from backends.checkpoint.tensors import Tensors
from backends.models.decoder_config import DecoderConfig
from backends.models.head import Head
from backends.ops.protocol import (
    Attention,
    Device,
    Layout,
    Matrix,
    Norm,
    Ops,
    Rows,
    Segment,
    Store,
)
from backends.ops.rope import RopeTable
from backends.protocol import Choice, ModelInfo, Opened, Span


@dataclass(frozen=True)
class DecoderCache:
    store: Store
    rotary: RopeTable


@dataclass(frozen=True)
class Layer:
    attention_norm: Norm
    qkv: Matrix
    attention: Attention
    output: Matrix
    mlp_norm: Norm
    gate_up: Matrix
    down: Matrix


class Decoder:
    def __init__(self, device: Device, config: DecoderConfig, tensors: Tensors) -> None:
        self._device = device
        self._config = config
        weights = _Weights(device, config, tensors)
        self._embedding = weights.table("model.embed_tokens")
        self._head = Head(
            weights.norm("model.norm", config.width),
            self._embedding if config.tied else weights.table("lm_head"),
        )
        self._layers = [weights.layer(index) for index in range(len(config.windows))]
        self.info = ModelInfo(
            backend=device.name,
            precision=tensors.precision(),
            dtype=device.dtype_name,
            context=config.context,
            vocabulary=config.vocabulary,
            batch_invariant=device.batch_invariant,
        )

    def open(self, prompt: Sequence[int], reply: Sequence[int] = ()) -> Opened[DecoderCache]:
        tokens = [*prompt, *reply]
        rotary = next(r for r in self._config.rotaries if r.limit is None or len(tokens) <= r.limit)
        cache = DecoderCache(self._device.store(len(self._layers), self._config.heads), rotary)
        return Opened(cache, tokens, reuse_key=rotary, limit=rotary.limit)

    def forward(self, spans: Sequence[Span[DecoderCache]]) -> list[list[Choice]]:
        step = self._device.begin()
        layout = step.lay_out(
            [Segment(s.cache.store, s.position, len(s.tokens), s.cache.rotary) for s in spans]
        )
        x = step.embed(self._embedding, [token for span in spans for token in span.tokens])
        return self._head.answer(step, step.run(self._stack, x, layout), spans)

    def _stack(self, ops: Ops, x: Rows, layout: Layout) -> Rows:
        for index, layer in enumerate(self._layers):
            qkv = ops.linear(x, layer.qkv, norm=layer.attention_norm)
            mixed = ops.attend(qkv, layout, index, layer.attention)
            x = ops.linear(mixed, layer.output, residual=x)
            inner = ops.linear(x, layer.gate_up, norm=layer.mlp_norm)
            inner = ops.activate(inner, self._config.activation, gated=True)
            x = ops.linear(inner, layer.down, residual=x)
        return x

    def fork(self, cache: DecoderCache, length: int) -> DecoderCache:
        return DecoderCache(cache.store.fork(length), cache.rotary)

    def cache_bytes(self, length: int, prompt_length: int) -> int:
        return self._device.store_bytes(len(self._layers), self._config.heads, length)


@dataclass(frozen=True)
class _Weights:
    """The families differ in which tensors they have, so the tensors decide, not the name."""

    device: Device
    config: DecoderConfig
    tensors: Tensors

    def layer(self, index: int) -> Layer:
        width, inner, heads = self.config.width, self.config.inner_width, self.config.heads
        queries, keys = heads.queries * heads.dim, heads.keys * heads.dim
        layer = f"model.layers.{index}"
        attn, mlp = f"{layer}.self_attn", f"{layer}.mlp"

        qkv = {"q_proj": queries, "k_proj": keys, "v_proj": keys}
        if f"{attn}.qkv_proj.weight" in self.tensors:
            qkv = {"qkv_proj": queries + 2 * keys}
        gate_up = {"gate_proj": inner, "up_proj": inner}
        if f"{mlp}.gate_up_proj.weight" in self.tensors:
            gate_up = {"gate_up_proj": 2 * inner}
        normed_heads = f"{attn}.q_norm.weight" in self.tensors

        return Layer(
            attention_norm=self.norm(f"{layer}.input_layernorm", width),
            qkv=self.matrix(attn, width, **qkv),
            attention=Attention(
                heads,
                scale=heads.dim**-0.5,
                window=self.config.windows[index],
                query_norm=self.norm(f"{attn}.q_norm", heads.dim) if normed_heads else None,
                key_norm=self.norm(f"{attn}.k_norm", heads.dim) if normed_heads else None,
            ),
            output=self.matrix(attn, queries, o_proj=width),
            mlp_norm=self.norm(f"{layer}.post_attention_layernorm", width),
            gate_up=self.matrix(mlp, width, **gate_up),
            down=self.matrix(mlp, inner, down_proj=width),
        )

    def matrix(self, module: str, inputs: int, **outputs: int) -> Matrix:
        named = [(f"{module}.{name}", count) for name, count in outputs.items()]
        parts = [self.tensors.take(f"{name}.weight", count, inputs) for name, count in named]
        if not any(f"{name}.bias" in self.tensors for name, _ in named):
            return self.device.matrix(parts)
        biases = [self.tensors.take(f"{name}.bias", count).floats() for name, count in named]
        return self.device.matrix(parts, np.concatenate(biases))

    def table(self, name: str) -> Matrix:
        shape = self.config.vocabulary, self.config.width
        return self.device.matrix([self.tensors.take(f"{name}.weight", *shape)])

    def norm(self, name: str, width: int) -> Norm:
        gain = self.tensors.take(f"{name}.weight", width).floats()
        return Norm(self.device.constant(gain), self.config.epsilon)
