"""llama.cpp's files of Gemma 4."""

from typing import Any

from backends.checkpoint.config import Config
from backends.checkpoint.tensors import Tensors
from backends.models import gemma3
from backends.models.decoder_gguf import convert_decoder, per_layer
from backends.models.decoder_loader import FULL, SLIDING

NAMES = gemma3.GGUF_NAMES | {
    "layer_output_scale": "layer_scalar",
    "inp_gate": "per_layer_input_gate",
    "proj": "per_layer_projection",
    "post_norm": "post_per_layer_input_norm",
    "pre_ffw_norm_2": "pre_feedforward_layernorm_2",
    "post_ffw_norm_1": "post_feedforward_layernorm_1",
    "post_ffw_norm_2": "post_feedforward_layernorm_2",
    "ffn_gate_inp": "router.proj",
    "ffn_gate_inp.scale": "router.scale",
    "ffn_down_exps.scale": "router.per_expert_scale",
    **{f"ffn_{part}_exps": f"experts.{part}_proj" for part in ("gate", "up", "gate_up", "down")},
}


def convert_gguf(metadata: Config, tensors: Tensors) -> tuple[Config, Tensors]:
    slides = per_layer(metadata, "attention.sliding_window_pattern")
    config, tensors = convert_decoder(metadata, tensors, layer_names=NAMES, uniform=False)
    sliding_dim = metadata["attention.key_length_swa"]
    sliding_rope = {
        "rope_theta": metadata.get("rope.freq_base_swa", 10_000.0),
        "partial_rotary_factor": metadata.get("rope.dimension_count_swa", sliding_dim)
        / sliding_dim,
    }
    dims = [sliding_dim if own else config["head_dim"] for own in slides]
    first_full = slides.index(False)
    config |= {
        "layer_types": [SLIDING if own else FULL for own in slides],
        "per_layer_config": _per_layer_config(metadata, dims),
        "rope_parameters": {FULL: config["rope_parameters"], SLIDING: sliding_rope},
        "num_kv_shared_layers": metadata.get("attention.shared_kv_layers", 0),
        "hidden_size_per_layer_input": metadata.get("embedding_length_per_layer_input", 0),
        "final_logit_softcapping": metadata.get("final_logit_softcapping"),
        "enable_moe_block": "num_experts" in config,
        "top_k_experts": config.get("num_experts_per_tok"),
    }
    # No key says this. Of the published models, only those with per-layer inputs lack it.
    if not config["hidden_size_per_layer_input"]:
        config["use_bidirectional_attention"] = "vision"
    if table := tensors.get("model.embed_tokens_per_layer.weight"):
        config["vocab_size_per_layer_input"] = table.shape[0]
    attention = f"model.layers.{first_full}.self_attn"
    has_keys = f"{attention}.k_proj.weight" in tensors
    config["attention_k_eq_v"] = has_keys and f"{attention}.v_proj.weight" not in tensors
    return config, tensors


def _per_layer_config(metadata: Config, dims: list[int]) -> dict[int, dict[str, Any]]:
    key_heads = per_layer(metadata, "attention.head_count_kv")
    inner = per_layer(metadata, "feed_forward_length")
    return {
        index: {
            "head_dim": dim,
            "num_key_value_heads": key_heads[index],
            "intermediate_size": inner[index],
        }
        for index, dim in enumerate(dims)
    }
