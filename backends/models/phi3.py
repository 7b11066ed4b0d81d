"""Phi-3 and Phi-4-mini: Llama with fused projections, and often LongRoPE."""

from functools import partial

from backends.models import llama
from backends.models.decoder_gguf import LAYER_NAMES, convert_decoder
from backends.models.decoder_loader import has_supported_activation_and_rope
from backends.models.family import Family, GgufFormat

GGUF_NAMES = LAYER_NAMES | {"ffn_up": "mlp.gate_up_proj"}

FAMILY = Family(
    model_type="phi3",
    build=llama.build,
    supports=has_supported_activation_and_rope,
    defaults={"max_position_embeddings": 4096, "rms_norm_eps": 1e-5},
    gguf=GgufFormat("phi3", partial(convert_decoder, layer_names=GGUF_NAMES)),
)
