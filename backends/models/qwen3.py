"""Qwen3, dense, and the text model of Qwen3-VL: Llama with a norm on each query and key head."""

from backends.models import llama
from backends.models.decoder_gguf import convert_decoder
from backends.models.decoder_loader import has_supported_activation_and_rope
from backends.models.family import Family, GgufFormat

FAMILY = Family(
    model_type="qwen3",
    build=llama.build,
    supports=has_supported_activation_and_rope,
    defaults={"max_position_embeddings": 32_768, "use_sliding_window": False, "head_dim": 128},
    gguf=GgufFormat("qwen3", convert_decoder),
)

VL_FAMILY = Family(
    model_type="qwen3_vl_text",
    build=llama.build,
    supports=has_supported_activation_and_rope,
    defaults={
        "max_position_embeddings": 128_000,
        "rope_theta": 500_000.0,
        "default_mrope_section": (24, 20, 20),
        "head_dim": 128,
        "use_sliding_window": False,
    },
    gguf=GgufFormat("qwen3vl", convert_decoder),
)
