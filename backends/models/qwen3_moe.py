"""Qwen3 with experts, and the text model of Qwen3-VL with experts."""

from dataclasses import replace

from backends.checkpoint.config import Config
from backends.checkpoint.tensors import Tensors
from backends.models.decoder import Block, Decoder
from backends.models.decoder_gguf import convert_decoder
from backends.models.decoder_loader import (
    DecoderLoader,
    has_supported_activation_and_rope,
    sliding_window,
)
from backends.models.experts import are_aligned
from backends.models.family import Family, GgufFormat
from backends.models.weights import Weights


def build(config: Config, weights: Weights) -> Decoder:
    load = DecoderLoader(config, weights)
    rope = load.rope()
    layers = []
    for index in load.indices:
        attention = load.self_attention(index, rope, sliding_window(config, index))
        layers.append(load.pre_norm_layer(index, attention, _mlp(config, load, index)))
    return load.decoder(layers)


def _mlp(config: Config, load: DecoderLoader, index: int) -> Block:
    is_dense = index in (config.get("mlp_only_layers") or ())
    if is_dense or (index + 1) % config["decoder_sparse_step"]:
        return load.mlp(index)
    return load.sparse_mlp(index, replace(load.routing(), normalise=config["norm_topk_prob"]))


def supports(config: Config) -> bool:
    aligned = are_aligned(config["hidden_size"], config["moe_intermediate_size"])
    return aligned and has_supported_activation_and_rope(config)


def convert_gguf(metadata: Config, tensors: Tensors) -> tuple[Config, Tensors]:
    config, tensors = convert_decoder(metadata, tensors)
    config["norm_topk_prob"] = metadata.get("expert_weights_norm", True)
    return config, tensors


FAMILY = Family(
    model_type="qwen3_moe",
    build=build,
    supports=supports,
    defaults={
        "max_position_embeddings": 32_768,
        "hidden_size": 2048,
        "moe_intermediate_size": 768,
        "num_experts_per_tok": 8,
        "decoder_sparse_step": 1,
        "norm_topk_prob": False,
        "use_sliding_window": False,
    },
    gguf=GgufFormat("qwen3moe", convert_gguf, has_experts=True),
)

VL_FAMILY = Family(
    model_type="qwen3_vl_moe_text",
    build=lambda config, weights: build({**config, "norm_topk_prob": True}, weights),
    supports=supports,
    defaults={
        "max_position_embeddings": 128_000,
        "hidden_size": 2048,
        "moe_intermediate_size": 1408,
        "num_experts_per_tok": 4,
        "decoder_sparse_step": 1,
        "rope_theta": 500_000.0,
        "default_mrope_section": (24, 20, 20),
        "use_sliding_window": False,
        "tie_word_embeddings": True,
    },
    gguf=GgufFormat("qwen3vlmoe", convert_gguf, has_experts=True),
)
