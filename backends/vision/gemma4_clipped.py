"""The tower layers of Gemma 4 E2B and E4B, whose projections clamp their inputs and outputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from math import inf

from backends.models.encoder import run_stages
from backends.models.weights import Projection, Weights
from backends.ops.protocol import (
    Activation,
    Attention,
    Device,
    Matrix,
    Ops,
    RmsNorm,
    Rows,
    Segment,
)
from backends.protocol import Encoding


@dataclass(frozen=True)
class Bounds:
    low: float
    high: float

    def __call__(self, ops: Ops, x: Rows) -> Rows:
        is_open = self.low == -inf and self.high == inf
        return x if is_open else ops.clamp(x, self.low, self.high)


@dataclass(frozen=True)
class ClippedLinear:
    inputs: Bounds
    matrix: Matrix
    outputs: Bounds

    def __call__(self, ops: Ops, x: Rows) -> Rows:
        return self.outputs(ops, ops.linear(self.inputs(ops, x), self.matrix))


@dataclass(frozen=True, eq=False)
class NormedLinear:
    norm: RmsNorm
    linear: ClippedLinear

    def __call__(self, ops: Ops, x: Rows) -> Rows:
        return self.linear(ops, ops.rms_norm(x, self.norm))


@dataclass(frozen=True)
class ClippedMlp:
    gate_up: Sequence[ClippedLinear]  # two, or one that holds both
    down: ClippedLinear
    activation: Activation

    def __call__(self, ops: Ops, x: Rows) -> Rows:
        parts = [linear(ops, x) for linear in self.gate_up]
        if len(parts) == 1:
            return self.down(ops, ops.activate(parts[0], self.activation, gated=True))
        gate, up = parts
        return self.down(ops, ops.gate(up, gate, self.activation))


@dataclass(frozen=True, eq=False)
class ClippedLayer:
    """A sandwich layer in several stages, since only a step can put Q, K and V side by side."""

    width: int
    qkv: Sequence[NormedLinear]
    attention: Attention
    output: ClippedLinear
    post_attention_norm: RmsNorm
    mlp_norm: RmsNorm
    mlp: ClippedMlp
    post_mlp_norm: RmsNorm

    def run(self, device: Device, x: Rows, segments: Sequence[Segment]) -> Encoding[Rows]:
        with device.step() as step:
            joined = step.join([x, *(step.run(part, x, segments) for part in self.qkv)])
            step.wait(joined)
        yield
        return (yield from run_stages(device, [self._attend_and_mix], joined, segments))

    def _attend_and_mix(self, ops: Ops, joined: Rows) -> Rows:
        heads = self.attention.heads
        qkv_width = (heads.query_heads + 2 * heads.kv_heads) * heads.dim
        x = ops.columns(joined, 0, self.width)
        qkv = ops.columns(joined, self.width, self.width + qkv_width)
        attended = self.output(ops, ops.self_attention(qkv, self.attention))
        x = ops.add(x, ops.rms_norm(attended, self.post_attention_norm))
        mixed = self.mlp(ops, ops.rms_norm(x, self.mlp_norm))
        return ops.add(x, ops.rms_norm(mixed, self.post_mlp_norm))


def clipped_linears(weights: Weights, projections: dict[str, Projection]) -> list[ClippedLinear]:
    """For the modules named. Neighbours that agree in all their bounds share one matrix."""

    def bounds_of(module: str) -> tuple[Bounds, Bounds]:
        return _bounds(weights, f"{module}.input"), _bounds(weights, f"{module}.output")

    return [
        ClippedLinear(inputs, weights.stack([projections[module] for module in modules]), outputs)
        for (inputs, outputs), modules in groupby(projections, bounds_of)
    ]


def _bounds(weights: Weights, side: str) -> Bounds:
    return Bounds(weights.array(f"{side}_min", 1).item(), weights.array(f"{side}_max", 1).item())
