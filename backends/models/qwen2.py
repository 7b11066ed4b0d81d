"""Qwen2 and Qwen2.5: Llama with biases on Q, K and V."""

from backends.models import llama
from backends.models.decoder_gguf import convert_decoder
from backends.models.decoder_loader import has_supported_activation_and_rope
from backends.models.family import Family, GgufFormat

FAMILY = Family(
    model_type="qwen2",
    build=llama.build,
    supports=has_supported_activation_and_rope,
    defaults={"max_position_embeddings": 32_768, "use_sliding_window": False},
    gguf=GgufFormat("qwen2", convert_decoder),
)
