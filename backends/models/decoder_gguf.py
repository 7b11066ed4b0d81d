"""llama.cpp's metadata and tensor names for a decoder, turned into those of transformers."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from backends.checkpoint.config import Config
from backends.checkpoint.tensors import Chunk, Tensor, Tensors, joined
from backends.protocol import LoadError

TOP_NAMES = {
    "token_embd": "model.embed_tokens",
    "output_norm": "model.norm",
    "token_embd_norm": "model.norm",  # in LFM2
    "output": "lm_head",
    "per_layer_token_embd": "model.embed_tokens_per_layer",
    "per_layer_model_proj": "model.per_layer_model_projection",
    "per_layer_proj_norm": "model.per_layer_projection_norm",
}
LAYER_NAMES = {
    "attn_norm": "input_layernorm",
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_qkv": "self_attn.qkv_proj",
    "attn_q_norm": "self_attn.q_norm",
    "attn_k_norm": "self_attn.k_norm",
    "attn_output": "self_attn.o_proj",
    "ffn_norm": "post_attention_layernorm",
    "ffn_gate": "mlp.gate_proj",
    "ffn_up": "mlp.up_proj",
    "ffn_down": "mlp.down_proj",
    "ffn_gate_inp": "mlp.gate",
    "ffn_gate_exps": "mlp.experts.gate_proj",
    "ffn_up_exps": "mlp.experts.up_proj",
    "ffn_gate_up_exps": "mlp.experts.gate_up_proj",
    "ffn_down_exps": "mlp.experts.down_proj",
}
# These lie among the tensors of the MTP head's first layer.
MTP_NAMES = {
    "nextn.eh_proj": "mtp.fc",
    "nextn.enorm": "mtp.pre_fc_norm_embedding",
    "nextn.hnorm": "mtp.pre_fc_norm_hidden",
    "nextn.shared_head_norm": "mtp.norm",
}
ROPE_TENSORS = ("rope_freqs.weight", "rope_factors_short.weight", "rope_factors_long.weight")
STANDS_STILL = 1e30  # in rope_freqs, the divisor of a pair that does not turn


def convert_decoder(
    metadata: Config,
    tensors: Tensors,
    *,
    layer_names: Mapping[str, str] = LAYER_NAMES,
    interleaved_rope: bool = False,
    uniform: bool = True,
) -> tuple[dict[str, Any], Tensors]:
    """With `interleaved_rope`, the file has the two rows of each rotary pair side by side.

    Unless the layers must be `uniform`, the config has the largest of each size.
    """
    config = _config(metadata, tensors, uniform=uniform)
    query_heads = config["num_attention_heads"]
    key_heads = config["num_key_value_heads"]
    rotated_heads = {
        "attn_q": query_heads,
        "attn_k": key_heads,
        "attn_qkv": query_heads + key_heads,
    }
    mtp_layers = range(config["num_hidden_layers"], metadata["block_count"])
    renamed = {}
    for name, tensor in tensors.items():
        if layer := re.fullmatch(r"blk\.(\d+)\.(.+)", name):
            index, part = layer.groups()
            module, _, suffix = part.rpartition(".")
            if interleaved_rope and module in rotated_heads and suffix in ("weight", "bias"):
                tensor = deinterleaved(tensor, rotated_heads[module], config["head_dim"])
            if int(index) not in mtp_layers:
                renamed[f"model.layers.{index}.{_renamed(part, layer_names)}"] = tensor
            elif int(index) == mtp_layers.start and module in MTP_NAMES:
                renamed[_renamed(part, MTP_NAMES)] = tensor
            else:
                mtp_index = mtp_layers.index(int(index))
                renamed[f"mtp.layers.{mtp_index}.{_renamed(part, layer_names)}"] = tensor
        elif name not in ROPE_TENSORS:
            renamed[_renamed(name, TOP_NAMES)] = tensor
    return config, Tensors(renamed)


def per_layer(metadata: Config, key: str) -> list[int]:
    """A file may state a value once, or for each layer."""
    values: list[int] = np.ravel(metadata[key]).tolist()
    return values * metadata["block_count"] if len(values) == 1 else values


def _renamed(name: str, names: Mapping[str, str]) -> str:
    """The table has modules, and the whole names of tensors that are no module's weight or bias."""
    if name in names:
        return names[name]
    module, _, suffix = name.rpartition(".")
    return f"{names[module]}.{suffix}" if module in names else name


def _config(metadata: Config, tensors: Tensors, *, uniform: bool) -> dict[str, Any]:
    def size(key: str, default: int = 0) -> int:
        sizes = set(per_layer(metadata, key)) if key in metadata else {default}
        if uniform and len(sizes) != 1:
            raise LoadError(f"its layers differ in {key}, which is not supported")
        return max(sizes)

    heads = size("attention.head_count", 1)
    head_dim = metadata.get("attention.key_length", metadata["embedding_length"] // heads)
    config = {
        "max_position_embeddings": metadata["context_length"],
        "hidden_size": metadata["embedding_length"],
        "intermediate_size": size("feed_forward_length"),
        "num_hidden_layers": metadata["block_count"] - metadata.get("nextn_predict_layers", 0),
        "num_attention_heads": heads,
        "num_key_value_heads": size("attention.head_count_kv", heads),
        "head_dim": head_dim,
        "rms_norm_eps": metadata["attention.layer_norm_rms_epsilon"],
        "use_sliding_window": bool(metadata.get("attention.sliding_window")),
        "sliding_window": metadata.get("attention.sliding_window"),
        "rope_parameters": _rope_parameters(metadata, tensors, head_dim),
        "is_causal": metadata.get("attention.causal", True),
    }
    if "n_deepstack_layers" in metadata:  # which tells Qwen3-VL's mmproj file from Qwen3.5's
        config["deepstack_layers"] = metadata["n_deepstack_layers"]
    if experts := metadata.get("expert_count"):
        config["num_experts"] = experts
        config["num_experts_per_tok"] = size("expert_used_count")
        config["moe_intermediate_size"] = size("expert_feed_forward_length")
    return config


def _rope_parameters(metadata: Config, tensors: Tensors, head_dim: int) -> dict[str, Any]:
    rope = {
        "rope_type": metadata.get("rope.scaling.type", "none").replace("none", "default"),
        "rope_theta": metadata.get("rope.freq_base"),
        "factor": metadata.get("rope.scaling.factor"),
        "original_max_position_embeddings": metadata.get("rope.scaling.original_context_length"),
        "partial_rotary_factor": metadata.get("rope.dimension_count", head_dim) / head_dim,
        "attention_factor": metadata.get("rope.scaling.yarn_attn_factor"),
        "beta_fast": metadata.get("rope.scaling.yarn_beta_fast"),
        "beta_slow": metadata.get("rope.scaling.yarn_beta_slow"),
        "truncate": metadata.get("rope.scaling.yarn_truncate"),
        "mrope_section": metadata.get("rope.dimension_sections"),
    }
    if log_multiplier := metadata.get("rope.scaling.yarn_log_multiplier"):
        rope["mscale"] = 1.0
        rope["mscale_all_dim"] = log_multiplier
    if "rope_freqs.weight" in tensors:  # a divisor for each frequency
        divisors = tensors["rope_freqs.weight"].floats()
        rope["rope_type"] = "linear"
        rope["factor"] = np.where(divisors < STANDS_STILL / 2, divisors, np.float32(np.inf))
    if "rope_factors_long.weight" in tensors:
        rope["attention_factor"] = metadata.get("rope.scaling.attn_factor")
        rope["short_factor"] = tensors["rope_factors_short.weight"].floats()
        rope["long_factor"] = tensors["rope_factors_long.weight"].floats()
    return {key: value for key, value in rope.items() if value is not None}


def deinterleaved(tensor: Tensor, heads: int, head_dim: int) -> Tensor:
    """Reorders the rows of the first heads. In a fused tensor, the values follow as they are."""
    order = np.arange(tensor.shape[0])
    pairs = order[: heads * head_dim].reshape(-1, head_dim // 2, 2)
    order[: heads * head_dim] = pairs.transpose(0, 2, 1).ravel()

    def chunks() -> Iterator[Chunk]:
        whole = joined(list(tensor.chunks()))
        yield whole[order] if len(tensor.shape) == 2 else whole[:, order]

    return replace(tensor, chunks=chunks)
