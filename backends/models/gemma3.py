"""Gemma 3's text model, alone or inside its vision wrapper.

Five sliding layers alternate with one full layer, and each kind has its own RoPE.
"""

from collections.abc import Iterator
from dataclasses import replace

from backends.checkpoint.config import Config
from backends.checkpoint.tensors import Chunk, Tensor, Tensors, as_floats
from backends.models.decoder import Decoder, SandwichLayer
from backends.models.decoder_gguf import LAYER_NAMES, convert_decoder
from backends.models.decoder_loader import ACTIVATIONS, FULL, SLIDING, DecoderLoader
from backends.models.family import Family, GgufFormat
from backends.models.weights import Weights
from backends.ops.rope import ROPE_TYPES, build_rope, rope_settings

GGUF_NAMES = LAYER_NAMES | {
    "post_attention_norm": "post_attention_layernorm",
    "ffn_norm": "pre_feedforward_layernorm",
    "post_ffw_norm": "post_feedforward_layernorm",
}
LAYERS_OF_27B = 62


def build(config: Config, weights: Weights) -> Decoder:
    config = {**config, "hidden_act": config["hidden_activation"]}
    load = DecoderLoader(config, weights, norm_offset=1.0)
    ropes = {kind: build_rope(_rope(config, kind), load.heads.dim) for kind in (FULL, SLIDING)}
    scale = config["query_pre_attn_scalar"] ** -0.5
    layers = []
    for index in load.indices:
        kind = _layer_kind(config, index)
        window = config["sliding_window"] if kind == SLIDING else None
        module = f"model.layers.{index}"
        block = load.self_attention(index, ropes[kind], window, scale)
        block = replace(block, attention=replace(block.attention, sees_whole_picture=True))
        layer = SandwichLayer(
            attention_norm=load.norm(f"{module}.input_layernorm"),
            attention=block,
            post_attention_norm=load.norm(f"{module}.post_attention_layernorm"),
            mlp_norm=load.norm(f"{module}.pre_feedforward_layernorm"),
            mlp=load.mlp(index),
            post_mlp_norm=load.norm(f"{module}.post_feedforward_layernorm"),
        )
        layers.append(layer)
    return replace(
        load.decoder(layers),
        embedding_scale=load.width**0.5,
        logit_softcap=config.get("final_logit_softcapping"),
    )


def supports(config: Config) -> bool:
    return (
        config["hidden_activation"] in ACTIVATIONS
        and all(_rope(config, kind)["rope_type"] in ROPE_TYPES for kind in (FULL, SLIDING))
        and not config.get("use_bidirectional_attention")
    )


def _layer_kind(config: Config, index: int) -> str:
    if kinds := config.get("layer_types"):
        return str(kinds[index])
    return SLIDING if (index + 1) % config["sliding_window_pattern"] else FULL


def _rope(config: Config, kind: str) -> Config:
    """Newer configs have settings for each kind. In older ones, only the full layers scale."""
    parameters = (config.get("rope_parameters") or {}).get(kind) or {}
    theta = config["rope_local_base_freq"]
    if kind == FULL:
        parameters = {**parameters, **(config.get("rope_scaling") or {})}
        theta = config["rope_theta"]
    return rope_settings(
        {**config, "rope_scaling": parameters, "rope_parameters": None, "rope_theta": theta}
    )


def convert_gguf(metadata: Config, tensors: Tensors) -> tuple[Config, Tensors]:
    config, tensors = convert_decoder(metadata, tensors, layer_names=GGUF_NAMES)
    config["rope_parameters"] = {FULL: config["rope_parameters"]}
    config["rope_local_base_freq"] = metadata.get("rope.freq_base_swa", 10_000.0)
    config["final_logit_softcapping"] = metadata.get("final_logit_softcapping")

    pattern = metadata.get("attention.sliding_window_pattern", 6)
    if not config["sliding_window"]:
        config["sliding_window_pattern"] = 1
    elif isinstance(pattern, int):
        config["sliding_window_pattern"] = pattern
    else:
        config["layer_types"] = [SLIDING if slides else FULL for slides in pattern]

    # The file lacks the scale of the queries, so llama.cpp too goes by the model's size.
    config["query_pre_attn_scalar"] = config["head_dim"]
    if config["num_hidden_layers"] == LAYERS_OF_27B:
        config["query_pre_attn_scalar"] = config["hidden_size"] // config["num_attention_heads"]

    norms = {
        name: without_norm_offset(t) for name, t in tensors.items() if name.endswith("norm.weight")
    }
    return config, Tensors({**tensors, **norms})


def without_norm_offset(norm: Tensor) -> Tensor:
    """Gemma multiplies by 1 + weight, and llama.cpp's converter has added the 1 already."""

    def chunks() -> Iterator[Chunk]:
        return (as_floats(chunk) - 1 for chunk in norm.chunks())

    return Tensor(norm.shape, "float32", chunks)


FAMILY = Family(
    model_type="gemma3_text",
    build=build,
    supports=supports,
    defaults={  # the wrappers' configs leave out nearly all that they can
        "vocab_size": 262_208,
        "max_position_embeddings": 131_072,
        "hidden_size": 2304,
        "intermediate_size": 9216,
        "num_hidden_layers": 26,
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "hidden_activation": "gelu_pytorch_tanh",
        "query_pre_attn_scalar": 256,
        "sliding_window": 4096,
        "sliding_window_pattern": 6,
        "rope_theta": 1_000_000.0,
        "rope_local_base_freq": 10_000.0,
        "tie_word_embeddings": True,
    },
    gguf=GgufFormat("gemma3", convert_gguf),
    end_tokens=["<end_of_turn>", "<eos>"],
    overflows_float16=True,
)
