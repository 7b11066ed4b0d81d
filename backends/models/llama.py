"""Llama 2 and 3, and the many models that share its layout, such as SmolLM2."""

from functools import partial

from backends.checkpoint.config import Config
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
    layers = [load.layer(index, rope, sliding_window(config, index)) for index in load.indices]
    return load.decoder(layers)


FAMILY = Family(
    model_type="llama",
    build=build,
    supports=has_supported_activation_and_rope,
    defaults={  # SmolVLM's and Idefics3's configs leave out the sizes that they can
        "hidden_size": 4096,
        "num_hidden_layers": 32,
        "num_attention_heads": 32,
        "max_position_embeddings": 2048,
        "use_sliding_window": False,
    },
    gguf=GgufFormat("llama", partial(convert_decoder, interleaved_rope=True)),
)
