"""The parts of a dense decoder, which most families are assembled from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from backends.ops.protocol import Activation, Attention, Matrix, Ops, RmsNorm, Rows

Layer = Callable[[Ops, Rows], Rows]


@dataclass(frozen=True)
class SelfAttention:
    qkv: Matrix
    attention: Attention
    output: Matrix

    def __call__(self, ops: Ops, x: Rows, residual: Rows | None = None) -> Rows:
        x = ops.linear(x, self.qkv)
        x = ops.self_attention(x, self.attention)
        return ops.linear(x, self.output, residual=residual)


@dataclass(frozen=True)
class Mlp:
    up: Matrix  # the gate's rows come first, if it has one
    down: Matrix
    activation: Activation
    gated: bool = True

    def __call__(self, ops: Ops, x: Rows, residual: Rows | None = None) -> Rows:
        x = ops.linear(x, self.up)
        x = ops.activate(x, self.activation, gated=self.gated)
        return ops.linear(x, self.down, residual=residual)


@dataclass(frozen=True)
class PreNormLayer:
    attention_norm: RmsNorm
    attention: SelfAttention
    mlp_norm: RmsNorm
    mlp: Mlp

    def __call__(self, ops: Ops, x: Rows) -> Rows:
        x = self.attention(ops, ops.rms_norm(x, self.attention_norm), residual=x)
        return self.mlp(ops, ops.rms_norm(x, self.mlp_norm), residual=x)


@dataclass(frozen=True, eq=False)
class Decoder:
    vocab_size: int
    context_length: int
    embedding: Matrix
    layers: Sequence[Layer]
    norm: RmsNorm
    head: Matrix
    embedding_scale: float = 1.0
    logit_scale: float = 1.0
    logit_softcap: float | None = None

    def forward(self, ops: Ops, x: Rows) -> Rows:
        if self.embedding_scale != 1:
            x = ops.scale(x, self.embedding_scale)
        for layer in self.layers:
            x = layer(ops, x)
        return x

    def logits(self, ops: Ops, x: Rows) -> Rows:
        x = ops.linear(ops.rms_norm(x, self.norm), self.head)
        if self.logit_scale != 1:
            x = ops.scale(x, self.logit_scale)
        if self.logit_softcap:
            x = ops.softcap(x, self.logit_softcap)
        return x
