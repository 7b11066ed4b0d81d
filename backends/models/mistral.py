"""Mistral: Llama with a sliding window. llama.cpp writes its files as Llama's."""

from dataclasses import replace

from backends.models import llama
from backends.models.decoder_loader import has_supported_activation_and_rope
from backends.models.family import Family

FAMILY = Family(
    model_type="mistral",
    build=llama.build,
    supports=has_supported_activation_and_rope,
    defaults={"max_position_embeddings": 131_072, "sliding_window": 4096},
)

# The Ministral of 2024, whose config says which layers slide.
MINISTRAL_FAMILY = replace(FAMILY, model_type="ministral")
