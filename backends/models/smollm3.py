"""SmolLM3: Llama, with no rotary embedding in every fourth layer."""

from backends.checkpoint.checkpoint import Config
from backends.checkpoint.tensors import Tensors
from backends.models.decoder import Decoder
from backends.models.decoder_gguf import convert_decoder
from backends.models.decoder_loader import DecoderLoader, has_known_parts, sliding_window
from backends.models.family import Family, GgufFormat
from backends.models.weights import Weights


def build(config: Config, weights: Weights) -> Decoder:
    load = DecoderLoader(config, weights)
    rope = load.rope()
    layers = []
    for index in load.indices:
        has_rope = _has_rope(config, index)
        # Unless the config lists the kinds, only the layers without RoPE may slide.
        may_slide = config.get("layer_types") or not has_rope
        window = sliding_window({**config, "max_window_layers": 0}, index) if may_slide else None
        layers.append(load.layer(index, rope if has_rope else None, window))
    return load.decoder(layers)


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
    model_types=["smollm3"],
    build=build,
    supports=has_known_parts,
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
