"""gpt-oss: experts with biases, attention sinks, and a short window in every other layer."""

from dataclasses import replace

from backends.checkpoint.config import Config
from backends.checkpoint.tensors import Tensors
from backends.models.decoder import Decoder
from backends.models.decoder_gguf import LAYER_NAMES, convert_decoder
from backends.models.decoder_loader import DecoderLoader, has_supported_activation_and_rope
from backends.models.experts import SparseMlp, are_aligned, load_experts
from backends.models.family import Family, GgufFormat
from backends.models.weights import Weights
from backends.ops.protocol import ClampedSwiglu

GGUF_NAMES = LAYER_NAMES | {
    "post_attention_norm": "post_attention_layernorm",
    "attn_sinks": "self_attn.sinks",
    "ffn_gate_inp": "mlp.router",
}


def build(config: Config, weights: Weights) -> Decoder:
    load = DecoderLoader(config, weights)
    rope = load.rope()
    layers = []
    for index in load.indices:
        module = f"model.layers.{index}"
        block = load.self_attention(index, rope, _window(config, index))
        sinks = weights.vector(weights.floats(f"{module}.self_attn.sinks", load.heads.query_heads))
        block = replace(block, attention=replace(block.attention, sinks=sinks))
        layers.append(load.pre_norm_layer(index, block, _mlp(config, weights, load, module)))
    return load.decoder(layers)


def _mlp(config: Config, weights: Weights, load: DecoderLoader, layer: str) -> SparseMlp:
    routing = load.routing()
    experts = load_experts(
        weights,
        f"{layer}.mlp.experts",
        routing,
        ClampedSwiglu(config["swiglu_alpha"], config["swiglu_limit"]),
        width=load.width,
        inner=config["intermediate_size"],
        interleaved=True,
    )
    return SparseMlp(weights.matrix({f"{layer}.mlp.router": routing.experts}, load.width), experts)


def _window(config: Config, index: int) -> int | None:
    slides = index % 2 == 0
    if kinds := config.get("layer_types"):
        slides = kinds[index] == "sliding_attention"
    return config["sliding_window"] if slides else None


def supports(config: Config) -> bool:
    aligned = are_aligned(config["hidden_size"], config["intermediate_size"])
    return aligned and has_supported_activation_and_rope(config)


def convert_gguf(metadata: Config, tensors: Tensors) -> tuple[Config, Tensors]:
    config, tensors = convert_decoder(metadata, tensors, layer_names=GGUF_NAMES)
    config["intermediate_size"] = config["moe_intermediate_size"]
    config["rope_parameters"].setdefault("truncate", False)  # older converters left it out
    return config, tensors


FAMILY = Family(
    model_type="gpt_oss",
    build=build,
    supports=supports,
    defaults={
        "max_position_embeddings": 131_072,
        "hidden_size": 2880,
        "intermediate_size": 2880,
        "head_dim": 64,
        "num_experts_per_tok": 4,
        "sliding_window": 128,
        "rms_norm_eps": 1e-5,
        "rope_theta": 150_000.0,
        "swiglu_alpha": 1.702,
        "swiglu_limit": 7.0,
    },
    gguf=GgufFormat("gpt-oss", convert_gguf, has_experts=True),
    renames={r"\.sinks$": ".sinks.weight"},
    default_rope={
        "rope_type": "yarn",
        "factor": 32.0,
        "original_max_position_embeddings": 4096,
        "truncate": False,
    },
    overflows_float16=True,
)
