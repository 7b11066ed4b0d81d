"""What Gemma 4 computes."""

from collections.abc import Sequence
from dataclasses import dataclass

from backends.models.decoder import Mlp, SandwichLayer
from backends.ops.protocol import Activation, Experts, Matrix, Ops, RmsNorm, Rows, Stage


@dataclass(frozen=True)
class DenseAndSparseMlp:
    """Experts beside the dense MLP. Each of them, and the router, norms the rows in its own way."""

    dense_norm: RmsNorm
    dense: Mlp
    post_dense_norm: RmsNorm
    router_norm: RmsNorm
    router: Matrix
    experts_norm: RmsNorm
    experts: Experts
    post_experts_norm: RmsNorm

    def __call__(self, ops: Ops, x: Rows, residual: Rows | None = None) -> Rows:
        dense = self.dense(ops, ops.rms_norm(x, self.dense_norm))
        logits = ops.linear(ops.rms_norm(x, self.router_norm), self.router)
        sparse = ops.experts(ops.rms_norm(x, self.experts_norm), logits, self.experts)
        dense = ops.rms_norm(dense, self.post_dense_norm)
        both = ops.add(dense, ops.rms_norm(sparse, self.post_experts_norm))
        return both if residual is None else ops.add(residual, both)


@dataclass(frozen=True)
class InputGate:
    """Lets a layer's own input into the residual."""

    gate: Matrix
    activation: Activation
    projection: Matrix
    norm: RmsNorm

    def __call__(self, ops: Ops, x: Rows, layer_input: Rows) -> Rows:
        gated = ops.gate(layer_input, ops.linear(x, self.gate), self.activation)
        return ops.add(x, ops.rms_norm(ops.linear(gated, self.projection), self.norm))


@dataclass(frozen=True)
class Gemma4Layer:
    base: SandwichLayer
    input_gate: InputGate | None
    scalar: float

    def __call__(self, ops: Ops, x: Rows, layer_input: Rows | None) -> Rows:
        x = self.base(ops, x)
        if self.input_gate and layer_input is not None:
            x = self.input_gate(ops, x, layer_input)
        return x if self.scalar == 1 else ops.scale(x, self.scalar)


@dataclass(frozen=True)
class LayerInputs:
    """E2B and E4B give each layer an input of its own: part from a table, part projected."""

    projection: Matrix
    norm: RmsNorm
    table_columns: range  # among the embedded rows
    table_scale: float
    width: int  # for each layer

    def __call__(self, ops: Ops, tokens: Rows, embedded: Rows) -> list[Rows]:
        projected = ops.rms_norm(ops.linear(tokens, self.projection), self.norm)
        looked_up = ops.columns(embedded, self.table_columns.start, self.table_columns.stop)
        inputs = ops.add(projected, looked_up, scale=self.table_scale)
        starts = range(0, len(self.table_columns), self.width)
        return [ops.columns(inputs, start, start + self.width) for start in starts]


@dataclass(frozen=True)
class Stack:
    layers: Sequence[Gemma4Layer]
    inputs: LayerInputs | None

    def __call__(self, ops: Ops, x: Rows, tokens: Rows, embedded: Rows) -> Rows:
        inputs = self.inputs(ops, tokens, embedded) if self.inputs else [None] * len(self.layers)
        for layer, layer_input in zip(self.layers, inputs, strict=True):
            x = layer(ops, x, layer_input)
        return x


@dataclass(frozen=True, eq=False)
class Gemma4:
    vocab_size: int
    context_length: int
    width: int
    embeddings: Sequence[Matrix]
    embedded_width: int
    writers: Stack
    readers: Stack | None  # the last layers, which attend to the keys of earlier ones
    logits: Stage

    @property
    def tail(self) -> Stage | None:
        return self._read if self.readers else None

    def forward(self, ops: Ops, embedded: Rows) -> Rows:
        tokens = self._tokens(ops, embedded)
        return self.writers(ops, tokens, tokens, embedded)

    def _read(self, ops: Ops, joined: Rows) -> Rows:
        assert self.readers
        x = ops.columns(joined, 0, self.width)
        embedded = ops.columns(joined, self.width, self.width + self.embedded_width)
        return self.readers(ops, x, self._tokens(ops, embedded), embedded)

    def _tokens(self, ops: Ops, embedded: Rows) -> Rows:
        return ops.scale(ops.columns(embedded, 0, self.width), self.width**0.5)
