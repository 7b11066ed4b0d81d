"""Granite 3 and 4.1, dense: Llama with four multipliers."""

from dataclasses import dataclass, replace

from backends.checkpoint.config import Config
from backends.checkpoint.tensors import Tensors
from backends.models.decoder import Decoder, PreNormLayer
from backends.models.decoder_gguf import convert_decoder
from backends.models.decoder_loader import DecoderLoader, has_supported_activation_and_rope
from backends.models.family import Family, GgufFormat
from backends.models.weights import Weights
from backends.ops.protocol import Ops, Rows


@dataclass(frozen=True)
class GraniteLayer:
    base: PreNormLayer
    residual_multiplier: float

    def __call__(self, ops: Ops, x: Rows) -> Rows:
        attended = self.base.attention(ops, ops.rms_norm(x, self.base.attention_norm))
        x = ops.add(x, attended, scale=self.residual_multiplier)
        transformed = self.base.mlp(ops, ops.rms_norm(x, self.base.mlp_norm))
        return ops.add(x, transformed, scale=self.residual_multiplier)


def build(config: Config, weights: Weights) -> Decoder:
    load = DecoderLoader(config, weights)
    rope = load.rope() if config["position_embedding_type"] == "rope" else None
    layers = []
    for index in load.indices:
        base = load.layer(index, rope, scale=config["attention_multiplier"])
        layers.append(GraniteLayer(base, config["residual_multiplier"]))
    return replace(
        load.decoder(layers),
        embedding_scale=config["embedding_multiplier"],
        logit_scale=1 / config["logits_scaling"],
    )


def convert_gguf(metadata: Config, tensors: Tensors) -> tuple[Config, Tensors]:
    config, tensors = convert_decoder(metadata, tensors, interleaved_rope=True)
    config["embedding_multiplier"] = metadata.get("embedding_scale") or 1.0
    config["residual_multiplier"] = metadata.get("residual_scale") or 1.0
    config["attention_multiplier"] = metadata.get("attention.scale") or config["head_dim"] ** -0.5
    config["logits_scaling"] = metadata["logit_scale"]
    if not metadata.get("rope.scaling.finetuned", True):  # llama.cpp's switch for no RoPE at all
        config["position_embedding_type"] = "nope"
    return config, tensors


FAMILY = Family(
    model_type="granite",
    build=build,
    supports=has_supported_activation_and_rope,
    defaults={
        "max_position_embeddings": 2048,
        "position_embedding_type": "rope",
        "embedding_multiplier": 1.0,
        "residual_multiplier": 1.0,
        "attention_multiplier": 1.0,
        "logits_scaling": 1.0,
    },
    gguf=GgufFormat("granite", convert_gguf),
)
