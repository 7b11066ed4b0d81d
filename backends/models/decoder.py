"""The parts of a decoder, which most families are assembled from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from backends.ops.protocol import Activation, Attention, Matrix, Ops, RmsNorm, Rows

Layer = Callable[[Ops, Rows], Rows]


class Block(Protocol):
    """One of a layer's two halves. A device can add the residual within its last product."""

    def __call__(self, ops: Ops, x: Rows, residual: Rows | None = None) -> Rows: ...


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
class GatedAttention:
    projection: Matrix  # to queries, keys and values, and then the gates
    gates: int  # one for each head, or for each of their elements
    attention: Attention
    output: Matrix

    def __call__(self, ops: Ops, x: Rows, residual: Rows | None = None) -> Rows:
        heads = self.attention.heads
        first_gate = (heads.query_heads + 2 * heads.kv_heads) * heads.dim
        x = ops.linear(x, self.projection)
        attended = ops.self_attention(ops.columns(x, 0, first_gate), self.attention)
        gated = ops.gate(attended, ops.columns(x, first_gate, first_gate + self.gates), "sigmoid")
        return ops.linear(gated, self.output, residual=residual)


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
    attention: Block
    mlp_norm: RmsNorm
    mlp: Block

    def __call__(self, ops: Ops, x: Rows) -> Rows:
        x = self.attention(ops, ops.rms_norm(x, self.attention_norm), residual=x)
        return self.mlp(ops, ops.rms_norm(x, self.mlp_norm), residual=x)


@dataclass(frozen=True)
class SandwichLayer:
    """Each block has a norm after it too, before the residual is added."""

    attention_norm: RmsNorm
    attention: Block
    post_attention_norm: RmsNorm
    mlp_norm: RmsNorm | None  # None if the block has norms of its own
    mlp: Block
    post_mlp_norm: RmsNorm

    def __call__(self, ops: Ops, x: Rows) -> Rows:
        attended = self.attention(ops, ops.rms_norm(x, self.attention_norm))
        x = ops.add(x, ops.rms_norm(attended, self.post_attention_norm))
        normed = ops.rms_norm(x, self.mlp_norm) if self.mlp_norm else x
        return ops.add(x, ops.rms_norm(self.mlp(ops, normed), self.post_mlp_norm))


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
    tail: None = None

    @property
    def embeddings(self) -> list[Matrix]:
        return [self.embedding]

    def forward(self, ops: Ops, x: Rows) -> Rows:
        if self.embedding_scale != 1:
            x = ops.scale(x, self.embedding_scale)
        for layer in self.layers:
            x = layer(ops, x)
        return x

    def final_norm(self, ops: Ops, x: Rows) -> Rows:
        return ops.rms_norm(x, self.norm)

    def logits(self, ops: Ops, x: Rows) -> Rows:
        x = ops.linear(self.final_norm(ops, x), self.head)
        if self.logit_scale != 1:
            x = ops.scale(x, self.logit_scale)
        if self.logit_softcap:
            x = ops.softcap(x, self.logit_softcap)
        return x
