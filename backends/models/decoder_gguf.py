"""llama.cpp's metadata and tensor names for a dense decoder, turned into those of transformers."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from backends.checkpoint.config import Config
from backends.checkpoint.tensors import Chunk, Tensor, Tensors, joined
from backends.protocol import LoadError

TOP_NAMES = {"token_embd": "model.embed_tokens", "output_norm": "model.norm", "output": "lm_head"}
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
}


def convert_decoder(
    metadata: Config,
    tensors: Tensors,
    *,
    layer_names: Mapping[str, str] = LAYER_NAMES,
    interleaved_rope: bool = False,
) -> tuple[dict[str, Any], Tensors]:
    """With `interleaved_rope`, the file has the two rows of each rotary pair side by side."""
    config = _config(metadata, tensors)
    query_heads = config["num_attention_heads"]
    key_heads = config["num_key_value_heads"]
    rotated_heads = {
        "attn_q": query_heads,
        "attn_k": key_heads,
        "attn_qkv": query_heads + key_heads,
    }
    renamed = {}
    for name, tensor in tensors.items():
        module, _, suffix = name.rpartition(".")
        if layer := re.fullmatch(r"blk\.(\d+)\.(\w+)", module):
            index, part = layer.groups()
            if interleaved_rope and part in rotated_heads:
                tensor = deinterleaved(tensor, rotated_heads[part], config["head_dim"])
            module = f"model.layers.{index}.{layer_names.get(part, part)}"
        renamed[f"{TOP_NAMES.get(module, module)}.{suffix}"] = tensor
    return config, Tensors(renamed)


def _same_for_all_layers(metadata: Config, key: str) -> int:
    """Some converters write a size once for each layer."""
    sizes = set(np.ravel(metadata[key]).tolist())
    if len(sizes) != 1:
        raise LoadError(f"its layers differ in {key}, which is not supported")
    return int(sizes.pop())


def _config(metadata: Config, tensors: Tensors) -> dict[str, Any]:
    heads = _same_for_all_layers(metadata, "attention.head_count")
    metadata = {"attention.head_count_kv": heads, **metadata}
    head_dim = metadata.get("attention.key_length", metadata["embedding_length"] // heads)
    return {
        "max_position_embeddings": metadata["context_length"],
        "hidden_size": metadata["embedding_length"],
        "intermediate_size": _same_for_all_layers(metadata, "feed_forward_length"),
        "num_hidden_layers": metadata["block_count"],
        "num_attention_heads": heads,
        "num_key_value_heads": _same_for_all_layers(metadata, "attention.head_count_kv"),
        "head_dim": head_dim,
        "rms_norm_eps": metadata["attention.layer_norm_rms_epsilon"],
        "use_sliding_window": bool(metadata.get("attention.sliding_window")),
        "sliding_window": metadata.get("attention.sliding_window"),
        "rope_parameters": _rope_parameters(metadata, tensors, head_dim),
    }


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
    }
    if "rope_freqs.weight" in tensors:  # Llama 3's scaling, worked out for each frequency
        rope["rope_type"] = "linear"
        rope["factor"] = tensors["rope_freqs.weight"].floats()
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
