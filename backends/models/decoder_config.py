"""Which configs the decoder can run, and the numbers that it needs from them."""

from collections.abc import Mapping
from dataclasses import dataclass

from backends.checkpoint.checkpoint import Config
from backends.ops.protocol import Activation, Heads
from backends.ops.rope import ROPE_TYPES, RopeTable, rope_settings, rotary_tables

# What each family assumes where its config is silent.
FAMILIES: Mapping[str, Config] = {
    "llama": {"max_position_embeddings": 2048, "use_sliding_window": False},
    "mistral": {"max_position_embeddings": 131_072, "sliding_window": 4096},
    "qwen2": {"max_position_embeddings": 32_768, "use_sliding_window": False},
    "qwen3": {"max_position_embeddings": 32_768, "use_sliding_window": False, "head_dim": 128},
    "phi3": {"max_position_embeddings": 4096, "rms_norm_eps": 1e-5},
}
ACTIVATIONS: Mapping[str, Activation] = {
    "silu": "silu",
    "swish": "silu",
    "relu": "relu",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
}


@dataclass(frozen=True)
class DecoderConfig:
    vocabulary: int
    context: int
    width: int
    inner_width: int
    heads: Heads
    windows: list[int | None]  # one for each layer
    epsilon: float
    activation: Activation
    rotaries: list[RopeTable]
    tied: bool


def fits_decoder(config: Config) -> bool:
    return (
        config.get("model_type") in FAMILIES
        and config.get("hidden_act", "silu") in ACTIVATIONS
        and rope_settings(config)["rope_type"] in ROPE_TYPES
    )


def decoder_config(stated: Config) -> DecoderConfig:
    config = {**FAMILIES[stated["model_type"]], **stated}
    queries = config["num_attention_heads"]
    heads = Heads(
        queries=queries,
        keys=config.get("num_key_value_heads") or queries,
        dim=config.get("head_dim") or config["hidden_size"] // queries,
    )
    return DecoderConfig(
        vocabulary=config["vocab_size"],
        context=config["max_position_embeddings"],
        width=config["hidden_size"],
        inner_width=config["intermediate_size"],
        heads=heads,
        windows=[_window(config, layer) for layer in range(config["num_hidden_layers"])],
        epsilon=config.get("rms_norm_eps", 1e-6),
        activation=ACTIVATIONS[config.get("hidden_act", "silu")],
        rotaries=rotary_tables(rope_settings(config), heads.dim),
        tied=config.get("tie_word_embeddings", False),
    )


def _window(config: Config, layer: int) -> int | None:
    if not config.get("use_sliding_window", True):
        return None
    if kinds := config.get("layer_types"):
        slides = kinds[layer] == "sliding_attention"
    else:
        slides = layer >= config.get("max_window_layers", 0)
    return config.get("sliding_window") if slides else None
