"""SmolLM3: Llama, with no rotary embedding in every fourth layer."""

from backends.checkpoint.config import Config
from backends.checkpoint.tensors import Tensors
from backends.models.decoder import Decoder
from backends.models.decoder_gguf import convert_decoder
from backends.models.decoder_loader import (
    DecoderLoader,
    has_supported_activation_and_rope,
    sliding_window,
)
from backends.models.family import Family, GgufFormat
from backends.models.weights import Weights


def build(config: Config, weights: Weights) -> Decoder:
    load = DecoderLoader(config, weights)
    rope = load.rope()
    layers = []
    for index in load.indices:
        layer_rope = rope if _has_rope(config, index) else None
        layers.append(load.layer(index, layer_rope, _window(config, index)))
    return load.decoder(layers)


def _window(config: Config, index: int) -> int | None:
    if config.get("layer_types"):
        return sliding_window(config, index)
    slides = config["use_sliding_window"] and not _has_rope(config, index)
    return config.get("sliding_window") if slides else None


def _has_rope(config: Config, index: int) -> bool:
    if listed := config.get("no_rope_layers"):
        return bool(listed[index])  # despite the key's name, 1 means that it has
    return bool((index + 1) % config["no_rope_layer_interval"])


def convert_gguf(metadata: Config, tensors: Tensors) -> tuple[Config, Tensors]:
    config, tensors = convert_decoder(metadata, tensors, interleaved_rope=True)
    if "attention.rope_pattern" in metadata:
        config["no_rope_layers"] = [int(flag) for flag in metadata["attention.rope_pattern"]]
    return config, tensors


FAMILY = Family(
    model_type="smollm3",
    build=build,
    supports=has_supported_activation_and_rope,
    defaults={
        "max_position_embeddings": 32_768,
        "num_key_value_heads": 4,
        "rope_theta": 2_000_000.0,
        "no_rope_layer_interval": 4,
        "use_sliding_window": False,
        "tie_word_embeddings": True,
    },
    gguf=GgufFormat("smollm3", convert_gguf),
)
