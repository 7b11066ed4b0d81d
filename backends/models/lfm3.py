"""LFM3: LFM2 with norms after its blocks, a gate for each attention head, and sliding layers."""

from backends.checkpoint.config import Config
from backends.checkpoint.tensors import Tensors
from backends.models import lfm2
from backends.models.decoder import Block, Decoder, GatedAttention, Layer, SandwichLayer
from backends.models.decoder_gguf import per_layer
from backends.models.decoder_loader import FULL, SLIDING, DecoderLoader, rope_of_kind
from backends.models.family import Family, GgufFormat
from backends.models.weights import Weights
from backends.ops.rope import ROPE_TYPES, Rope, build_rope

GGUF_NAMES = lfm2.GGUF_NAMES | {
    "attn_gate": "self_attn.g_proj",
    "post_attention_norm": "post_operator_norm",
    "post_ffw_norm": "post_ffn_norm",
}


def build(config: Config, weights: Weights) -> Decoder:
    config = lfm2.with_standard_keys(config)
    load = DecoderLoader(config, weights)
    kinds = set(config["layer_types"]) - {"conv"}
    ropes = {kind: build_rope(rope_of_kind(config, kind), load.heads.dim) for kind in kinds}
    layers = []
    for index in load.indices:
        kind = config["layer_types"][index]
        mixer: Block
        if kind == "conv":
            mixer = lfm2.short_convolution(config, weights, index)
        else:
            mixer = _attention(config, weights, load, index, ropes[kind])
        layers.append(_layer(config, load, index, mixer))
    return load.decoder(layers)


def _attention(
    config: Config, weights: Weights, load: DecoderLoader, index: int, rope: Rope
) -> Block:
    window = config["sliding_window"] if config["layer_types"][index] == SLIDING else None
    if not config["use_attention_gate"]:
        return load.self_attention(index, rope, window)
    module = f"model.layers.{index}.self_attn"
    heads = load.heads
    gates = weights.projection(f"{module}.g_proj", heads.query_heads, load.width)
    return GatedAttention(
        projection=weights.stack([*load.qkv(module), gates]),
        gates=heads.query_heads,
        attention=load.attention(module, rope, window),
        output=weights.matrix({f"{module}.o_proj": load.width}, heads.query_heads * heads.dim),
    )


def _layer(config: Config, load: DecoderLoader, index: int, mixer: Block) -> Layer:
    if not config["use_sandwich_norm"]:
        return load.pre_norm_layer(index, mixer, load.mlp(index))
    module = f"model.layers.{index}"
    return SandwichLayer(
        attention_norm=load.norm(f"{module}.input_layernorm"),
        attention=mixer,
        post_attention_norm=load.norm(f"{module}.post_operator_norm"),
        mlp_norm=load.norm(f"{module}.post_attention_layernorm"),
        mlp=load.mlp(index),
        post_mlp_norm=load.norm(f"{module}.post_ffn_norm"),
    )


def supports(config: Config) -> bool:
    ropes = [rope_of_kind(config, kind) for kind in (FULL, SLIDING)]
    return bool(config.get("layer_types")) and all(r["rope_type"] in ROPE_TYPES for r in ropes)


def convert_gguf(metadata: Config, tensors: Tensors) -> tuple[Config, Tensors]:
    config, tensors = lfm2.convert_gguf(metadata, tensors, GGUF_NAMES)
    for index, slides in enumerate(per_layer(metadata, "attention.sliding_window_pattern")):
        if slides:
            config["layer_types"][index] = SLIDING
    config["rope_parameters"] = {
        FULL: config["rope_parameters"],
        SLIDING: {"rope_theta": metadata.get("rope.freq_base_swa", 10_000.0)},
    }
    config["use_attention_gate"] = any(".g_proj." in name for name in tensors)
    config["use_sandwich_norm"] = any(".post_ffn_norm." in name for name in tensors)
    return config, tensors


FAMILY = Family(
    model_type="lfm3",
    build=build,
    supports=supports,
    defaults={
        "max_position_embeddings": 128_000,
        "head_dim": 128,
        "rope_theta": 1_000_000.0,
        "norm_eps": 1e-5,
        "conv_L_cache": 7,
        "sliding_window": 256,
        "use_attention_gate": True,
        "use_sandwich_norm": True,
        "tie_word_embeddings": True,
    },
    gguf=GgufFormat("lfm3", convert_gguf),
    renames=lfm2.RENAMES | {r"\.self_attn\.gate_proj\.": ".self_attn.g_proj."},
    default_rope={
        FULL: {"rope_type": "proportional", "rope_theta": 1e6, "partial_rotary_factor": 0.5},
        SLIDING: {"rope_theta": 10_000.0},
    },
)
