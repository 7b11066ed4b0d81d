"""The encoder of BERT and of the vision towers: layers with no cache, run one at a time.

Each text or picture is a segment, whose rows see only each other. So nothing is padded.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from backends.models import decoder_loader
from backends.models.decoder import Mlp, SelfAttention
from backends.models.weights import Weights
from backends.ops.protocol import (
    Activation,
    Attention,
    Device,
    Heads,
    LayerNorm,
    Ops,
    Rows,
    Segment,
    Stage,
)
from backends.ops.rope import Rope
from backends.protocol import Encoding, LoadError

ACTIVATIONS: Mapping[str, Activation] = {**decoder_loader.ACTIVATIONS, "gelu": "gelu"}


@dataclass(frozen=True, eq=False)
class EncoderLayer:
    attention_norm: LayerNorm
    attention: SelfAttention
    mlp_norm: LayerNorm
    mlp: Mlp
    norms_first: bool  # as in ViT; BERT norms each sum instead

    def __call__(self, ops: Ops, x: Rows) -> Rows:
        if self.norms_first:
            x = self.attention(ops, ops.layer_norm(x, self.attention_norm), residual=x)
            return self.mlp(ops, ops.layer_norm(x, self.mlp_norm), residual=x)
        x = ops.layer_norm(self.attention(ops, x, residual=x), self.attention_norm)
        return ops.layer_norm(self.mlp(ops, x, residual=x), self.mlp_norm)


@dataclass(frozen=True)
class LayerNames:
    """The modules within a layer."""

    attention_norm: str
    qkv: Sequence[str]  # three, or one that holds them all
    output: str
    mlp_norm: str
    up: str
    down: str


@dataclass(frozen=True)
class EncoderSpec:
    names: LayerNames
    width: int
    heads: int
    inner: int
    activation: Activation
    epsilon: float
    norms_first: bool
    rope: Rope | None = None

    def __post_init__(self) -> None:
        """No tensor's shape would show this."""
        if self.heads < 1 or self.width % self.heads:
            raise LoadError(
                f"its width of {self.width} cannot be divided among {self.heads} attention heads"
            )

    def load_layer(self, weights: Weights, module: str) -> EncoderLayer:
        names = self.names
        width = self.width
        heads = Heads(self.heads, self.heads, width // self.heads)
        qkv = {f"{module}.{name}": 3 * width // len(names.qkv) for name in names.qkv}
        attention = SelfAttention(
            qkv=weights.matrix(qkv, width),
            attention=Attention(heads, heads.dim**-0.5, cache=None, causal=False, rope=self.rope),
            output=weights.matrix({f"{module}.{names.output}": width}, width),
        )
        mlp = Mlp(
            up=weights.matrix({f"{module}.{names.up}": self.inner}, width),
            down=weights.matrix({f"{module}.{names.down}": width}, self.inner),
            activation=self.activation,
            gated=False,
        )
        attention_norm = weights.layer_norm(f"{module}.{names.attention_norm}", width, self.epsilon)
        mlp_norm = weights.layer_norm(f"{module}.{names.mlp_norm}", width, self.epsilon)
        return EncoderLayer(attention_norm, attention, mlp_norm, mlp, self.norms_first)


def run_stages(
    device: Device, stages: Sequence[Stage], x: Rows, segments: Sequence[Segment]
) -> Encoding[Rows]:
    """A step for each stage. The rows between two steps are the encoding's own."""
    for stage in stages:
        with device.step() as step:
            x = step.run(stage, x, segments)
            step.wait(x)
        yield
    return x
