"""T5, mT5, Flan-T5, UL2 and MADLAD-400, as a backend on any device.

The prompt is the encoder's source, and it lives in the cache. The tokens that are fed are the
decoder's: its start id, then the reply.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from backends.checkpoint.tensors import Tensors
from backends.models.head import Head
from backends.models.t5_config import T5Config, distance_buckets
from backends.ops.protocol import (
    Attention,
    Device,
    Layout,
    Matrix,
    Norm,
    Ops,
    Rows,
    Segment,
    Step,
    Store,
)
from backends.protocol import Choice, ModelInfo, Opened, Span

EMBEDDINGS = ("shared", "encoder.embed_tokens", "decoder.embed_tokens")  # one table, many names


@dataclass(frozen=True)
class T5Cache:
    source: Sequence[int]
    memory: Store  # the source's keys and values for each decoder layer
    past: Store


@dataclass(frozen=True)
class Sublayer:
    """Adds `output(f(input(norm(x))))` to x."""

    norm: Norm
    input: Matrix
    output: Matrix


@dataclass(frozen=True)
class DecoderLayer:
    own: Sublayer
    cross: Sublayer
    memory: Matrix  # from the encoder's output to keys and values
    mlp: Sublayer


class T5:
    def __init__(self, device: Device, config: T5Config, tensors: Tensors) -> None:
        self._device = device
        self._config = config
        weights = _Weights(device, config, tensors)
        named = (name for name in EMBEDDINGS if f"{name}.weight" in tensors)
        table = config.vocabulary, config.width
        head = self._embedding = weights.matrix(*table, next(named, "shared"), spiky_input=True)
        if "lm_head.weight" in tensors or not config.tied:
            head = weights.matrix(*table, "lm_head", spiky_input=True)
        self._head = Head(weights.norm("decoder.final_layer_norm", config.output_scale), head)
        self._encoder = [weights.encoder_layer(index) for index in range(config.encoder_layers)]
        self._encoder_norm = weights.norm("encoder.final_layer_norm")
        self._decoder = [weights.decoder_layer(index) for index in range(config.decoder_layers)]
        self._encoder_attention = weights.relative_attention("encoder", causal=False)
        self._decoder_attention = weights.relative_attention("decoder", causal=True)
        self._cross_attention = Attention(config.heads, scale=1.0, causal=False)
        self.info = ModelInfo(
            backend=device.name,
            precision=tensors.precision(),
            dtype=device.dtype_name,
            context=config.context,
            vocabulary=config.vocabulary,
            batch_invariant=device.batch_invariant,
            encoder_decoder=True,
            context_is_soft=True,
        )

    def open(self, prompt: Sequence[int], reply: Sequence[int] = ()) -> Opened[T5Cache]:
        memory, past = (self._device.store(len(self._decoder), self._config.heads) for _ in (0, 1))
        tokens = [self._config.start_id, *reply]
        # Every key depends on the whole source, so there is no start for others to share.
        return Opened(T5Cache(prompt, memory, past), tokens, reuse_key=None, cost=len(prompt))

    def forward(self, spans: Sequence[Span[T5Cache]]) -> list[list[Choice]]:
        step = self._device.begin()
        if fresh := [span.cache for span in spans if span.position == 0]:
            self._encode(step, fresh)
        past = step.lay_out([Segment(s.cache.past, s.position, len(s.tokens)) for s in spans])
        memory = step.lay_out([Segment(s.cache.memory, None, len(s.tokens)) for s in spans])
        x = step.embed(self._embedding, [token for span in spans for token in span.tokens])
        return self._head.answer(step, step.run(self._decoder_stack, x, past, memory), spans)

    def fork(self, cache: T5Cache, length: int) -> T5Cache:
        return T5Cache(cache.source, cache.memory.fork(len(cache.source)), cache.past.fork(length))

    def cache_bytes(self, length: int, prompt_length: int) -> int:
        layers, heads = len(self._decoder), self._config.heads
        return sum(self._device.store_bytes(layers, heads, n) for n in (length, prompt_length))

    def _encode(self, step: Step, caches: Sequence[T5Cache]) -> None:
        # No encoder layer needs the keys of the one before, so they all use one layer of storage.
        heads = self._config.heads
        own = step.lay_out(
            [Segment(self._device.store(1, heads), 0, len(c.source)) for c in caches]
        )
        memory = step.lay_out([Segment(cache.memory, 0, len(cache.source)) for cache in caches])
        x = step.embed(self._embedding, [token for cache in caches for token in cache.source])
        step.run(self._encoder_stack, x, own, memory)

    def _encoder_stack(self, ops: Ops, x: Rows, own: Layout, memory: Layout) -> None:
        for attention, mlp in self._encoder:
            qkv = ops.linear(x, attention.input, norm=attention.norm)
            mixed = ops.attend(qkv, own, 0, self._encoder_attention)
            x = self._feed_forward(ops, ops.linear(mixed, attention.output, residual=x), mlp)
        for index, layer in enumerate(self._decoder):
            kv = ops.linear(x, layer.memory, norm=self._encoder_norm)
            ops.remember(kv, memory, index, self._cross_attention)

    def _decoder_stack(self, ops: Ops, x: Rows, past: Layout, memory: Layout) -> Rows:
        for index, layer in enumerate(self._decoder):
            qkv = ops.linear(x, layer.own.input, norm=layer.own.norm)
            mixed = ops.attend(qkv, past, index, self._decoder_attention)
            x = ops.linear(mixed, layer.own.output, residual=x)
            queries = ops.linear(x, layer.cross.input, norm=layer.cross.norm)
            mixed = ops.recall(queries, memory, index, self._cross_attention)
            x = self._feed_forward(
                ops, ops.linear(mixed, layer.cross.output, residual=x), layer.mlp
            )
        return x

    def _feed_forward(self, ops: Ops, x: Rows, mlp: Sublayer) -> Rows:
        inner = ops.linear(x, mlp.input, norm=mlp.norm)
        inner = ops.activate(inner, self._config.activation, gated=self._config.gated)
        return ops.linear(inner, mlp.output, residual=x)


@dataclass(frozen=True)
class _Weights:
    device: Device
    config: T5Config
    tensors: Tensors

    def encoder_layer(self, index: int) -> tuple[Sublayer, Sublayer]:
        layer = f"encoder.block.{index}.layer"
        return self.attention(f"{layer}.0", "SelfAttention", "qkv"), self.mlp(f"{layer}.1")

    def decoder_layer(self, index: int) -> DecoderLayer:
        layer = f"decoder.block.{index}.layer"
        return DecoderLayer(
            own=self.attention(f"{layer}.0", "SelfAttention", "qkv"),
            cross=self.attention(f"{layer}.1", "EncDecAttention", "q"),
            memory=self.projections(f"{layer}.1.EncDecAttention", "kv"),
            mlp=self.mlp(f"{layer}.2"),
        )

    def attention(self, sublayer: str, kind: str, parts: str) -> Sublayer:
        heads = self.config.heads
        output = self.matrix(self.config.width, heads.queries * heads.dim, f"{sublayer}.{kind}.o")
        inputs = self.projections(f"{sublayer}.{kind}", parts)
        return Sublayer(self.norm(f"{sublayer}.layer_norm"), inputs, output)

    def projections(self, module: str, parts: str) -> Matrix:
        outputs = self.config.heads.queries * self.config.heads.dim
        return self.matrix(outputs, self.config.width, *(f"{module}.{part}" for part in parts))

    def mlp(self, sublayer: str) -> Sublayer:
        width, inner, dense = (
            self.config.width,
            self.config.inner_width,
            f"{sublayer}.DenseReluDense",
        )
        inputs = [f"{dense}.wi_0", f"{dense}.wi_1"] if self.config.gated else [f"{dense}.wi"]
        return Sublayer(
            self.norm(f"{sublayer}.layer_norm"),
            self.matrix(inner, width, *inputs),
            self.matrix(width, inner, f"{dense}.wo", spiky_input=True),
        )

    def relative_attention(self, stack: str, *, causal: bool) -> Attention:
        config = self.config
        name = f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"
        table = self.tensors.take(name, config.buckets, config.heads.queries).floats()
        bias = table[distance_buckets(config.buckets, config.reach, causal=causal)].T
        return Attention(config.heads, 1.0, causal, distance_bias=self.device.constant(bias))

    def matrix(self, outputs: int, inputs: int, *names: str, spiky_input: bool = False) -> Matrix:
        parts = [self.tensors.take(f"{name}.weight", outputs, inputs) for name in names]
        return self.device.matrix(parts, spiky_input=spiky_input)

    def norm(self, name: str, scale: float = 1.0) -> Norm:
        gain = self.tensors.take(f"{name}.weight", self.config.width).floats()
        return Norm(self.device.constant(gain * scale), self.config.epsilon)
