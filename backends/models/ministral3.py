"""Ministral 3 and Devstral 2: Mistral with YaRN, and with queries that grow at far positions."""

from dataclasses import replace

from backends.checkpoint.config import Config
from backends.checkpoint.tensors import Tensors
from backends.models.decoder import Decoder
from backends.models.decoder_gguf import convert_decoder
from backends.models.decoder_loader import DecoderLoader, has_supported_activation_and_rope
from backends.models.family import Family, GgufFormat
from backends.models.weights import Weights
from backends.ops.rope import QueryScale, rope_settings


def build(config: Config, weights: Weights) -> Decoder:
    load = DecoderLoader(config, weights)
    rope = load.rope()
    settings = rope_settings(config)
    query_scale = None
    if beta := settings.get("llama_4_scaling_beta"):
        query_scale = QueryScale(beta, settings["original_max_position_embeddings"])
    layers = []
    for index in load.indices:
        block = load.self_attention(index, rope, config.get("sliding_window"))
        block = replace(block, attention=replace(block.attention, query_scale=query_scale))
        layers.append(load.pre_norm_layer(index, block, load.mlp(index)))
    return load.decoder(layers)


def convert_gguf(metadata: Config, tensors: Tensors) -> tuple[Config, Tensors]:
    """Mistral Small 3 comes under this architecture too."""
    config, tensors = convert_decoder(metadata, tensors, interleaved_rope=True)
    config["rope_parameters"]["llama_4_scaling_beta"] = metadata.get("attention.temperature_scale")
    return config, tensors


FAMILY = Family(
    model_type="ministral3",
    build=build,
    supports=has_supported_activation_and_rope,
    defaults={"max_position_embeddings": 262_144, "head_dim": 128, "rms_norm_eps": 1e-5},
    gguf=GgufFormat("mistral3", convert_gguf),
    default_rope={
        "rope_type": "yarn",
        "rope_theta": 1_000_000.0,
        "factor": 16.0,
        "original_max_position_embeddings": 16_384,
        "mscale": 1.0,
        "mscale_all_dim": 1.0,
        "llama_4_scaling_beta": 0.1,
    },
)
