"""llama.cpp's names and metadata, turned into those of transformers.

candle's files need none of this: they have transformers' names, and no metadata.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from backends.checkpoint.tensors import Chunk, Tensor, Tensors, joined
from backends.protocol import LoadError

Metadata = Mapping[str, Any]

_TOP = {
    "token_embd": "model.embed_tokens",
    "output_norm": "model.norm",
    "output": "lm_head",
    "enc.output_norm": "encoder.final_layer_norm",
    "dec.output_norm": "decoder.final_layer_norm",
}
_DECODER_LAYER = {
    "attn_norm": "input_layernorm",
    "ffn_norm": "post_attention_layernorm",
    "attn_output": "self_attn.o_proj",
    **{f"attn_{part}": f"self_attn.{part}_proj" for part in ("q", "k", "v", "qkv")},
    **{f"attn_{part}_norm": f"self_attn.{part}_norm" for part in "qk"},
    **{f"ffn_{part}": f"mlp.{part}_proj" for part in ("gate", "up", "down")},
}
_T5_LAYER = {
    "attn_norm": "0.layer_norm",
    "attn_rel_b": "0.SelfAttention.relative_attention_bias",
    **{f"attn_{part}": f"0.SelfAttention.{part}" for part in "qkvo"},
    "cross_attn_norm": "1.layer_norm",
    **{f"cross_attn_{part}": f"1.EncDecAttention.{part}" for part in "qkvo"},
    "ffn_norm": "{mlp}.layer_norm",
    "ffn_gate": "{mlp}.DenseReluDense.wi_0",
    "ffn_up": "{mlp}.DenseReluDense.{up}",
    "ffn_down": "{mlp}.DenseReluDense.wo",
}
_DECODERS = ("llama", "qwen2", "qwen3", "phi3")
_END_KEYS = ("eos_token_id", "eot_token_id", "eom_token_id")
# A file has room for one end id, and converters drop the others. These texts always end a reply.
_END_TEXTS = (
    "<|endoftext|>",
    "<|end|>",
    "<|im_end|>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<|end_of_text|>",
)


def from_llama_cpp(metadata: Metadata, tensors: Tensors) -> tuple[dict[str, Any], Tensors]:
    """A config and tensors as transformers would have them."""
    family = metadata["general.architecture"]
    if family not in (*_DECODERS, "t5") or metadata.get(f"{family}.expert_count"):
        raise LoadError(
            f"GGUF files of this {family} model are not supported; use its safetensors. "
            f"Supported: dense {', '.join(_DECODERS)} and t5"
        )
    if "token_embd.weight" not in tensors:
        raise LoadError("the GGUF file holds no token embeddings, so it is not a whole model")
    own = {key.removeprefix(f"{family}."): value for key, value in metadata.items()}
    config = {
        "model_type": family,
        "vocab_size": tensors["token_embd.weight"].shape[0],
        "tie_word_embeddings": "output.weight" not in tensors,
        "eos_token_id": _end_ids(metadata),
    }
    if family == "t5":
        gated = "enc.blk.0.ffn_gate.weight" in tensors
        renamed = {_t5_name(name, gated): tensor for name, tensor in tensors.items()}
        return config | _t5_config(own, gated), Tensors(renamed)
    config |= _decoder_config(own, tensors)
    return config, _decoder_tensors(tensors, family, config["head_dim"])


def _end_ids(metadata: Metadata) -> list[int]:
    stated = [metadata[key] for name in _END_KEYS if (key := f"tokenizer.ggml.{name}") in metadata]
    tokens = metadata.get("tokenizer.ggml.tokens", [])
    return stated + [tokens.index(text) for text in _END_TEXTS if text in tokens]


def _t5_config(own: Metadata, gated: bool) -> dict[str, Any]:
    return {
        "is_encoder_decoder": True,
        "n_positions": own["context_length"],
        "d_model": own["embedding_length"],
        "d_ff": own["feed_forward_length"],
        "d_kv": own["attention.key_length"],
        "num_heads": own["attention.head_count"],
        "num_layers": own["block_count"],
        "num_decoder_layers": own.get("decoder_block_count"),
        "relative_attention_num_buckets": own["attention.relative_buckets_count"],
        "layer_norm_epsilon": own["attention.layer_norm_rms_epsilon"],
        "feed_forward_proj": "gated-gelu" if gated else "relu",
        "decoder_start_token_id": own.get("decoder_start_token_id", 0),
    }


def _t5_name(name: str, gated: bool) -> str:
    module, _, kind = name.rpartition(".")
    layer = re.fullmatch(r"(enc|dec)\.blk\.(\d+)\.(\w+)", module)
    if not layer or layer[3] not in _T5_LAYER:
        return f"{'shared' if module == 'token_embd' else _TOP.get(module, module)}.{kind}"
    stack, mlp = ("encoder", 1) if layer[1] == "enc" else ("decoder", 2)
    part = _T5_LAYER[layer[3]].format(mlp=mlp, up="wi_1" if gated else "wi")
    return f"{stack}.block.{layer[2]}.layer.{part}.{kind}"


def _decoder_config(own: Metadata, tensors: Tensors) -> dict[str, Any]:
    heads = own["attention.head_count"]
    dim = own.get("attention.key_length", own["embedding_length"] // heads)
    rope = {
        "rope_type": own.get("rope.scaling.type", "none").replace("none", "default"),
        "rope_theta": own.get("rope.freq_base"),
        "factor": own.get("rope.scaling.factor"),
        "original_max_position_embeddings": own.get("rope.scaling.original_context_length"),
        "partial_rotary_factor": own.get("rope.dimension_count", dim) / dim,
    }
    if "rope_freqs.weight" in tensors:  # Llama 3's scaling, worked out for each frequency
        rope |= {"rope_type": "linear", "factor": tensors["rope_freqs.weight"].floats()}
    if "rope_factors_long.weight" in tensors:
        rope["attention_factor"] = own.get("rope.scaling.attn_factor")
        for which in ("short", "long"):
            rope[f"{which}_factor"] = tensors[f"rope_factors_{which}.weight"].floats()
    return {
        "max_position_embeddings": own["context_length"],
        "hidden_size": own["embedding_length"],
        "intermediate_size": own["feed_forward_length"],
        "num_hidden_layers": own["block_count"],
        "num_attention_heads": heads,
        "num_key_value_heads": own.get("attention.head_count_kv"),
        "head_dim": dim,
        "rms_norm_eps": own["attention.layer_norm_rms_epsilon"],
        "use_sliding_window": bool(own.get("attention.sliding_window")),
        "sliding_window": own.get("attention.sliding_window"),
        "rope_parameters": rope,
    }


def _decoder_tensors(tensors: Tensors, family: str, head_dim: int) -> Tensors:
    names = _DECODER_LAYER | ({"ffn_up": "mlp.gate_up_proj"} if family == "phi3" else {})
    renamed = {}
    for name, tensor in tensors.items():
        module, _, kind = name.rpartition(".")
        if layer := re.fullmatch(r"blk\.(\d+)\.(\w+)", module):
            if family == "llama" and layer[2] in ("attn_q", "attn_k"):
                tensor = _halves_apart(tensor, head_dim)
            module = f"model.layers.{layer[1]}.{names.get(layer[2], layer[2])}"
        renamed[f"{_TOP.get(module, module)}.{kind}"] = tensor
    return Tensors(renamed)


def _halves_apart(tensor: Tensor, head_dim: int) -> Tensor:
    """llama.cpp puts the two rows of each rotary pair side by side; this undoes that."""
    order = np.arange(tensor.shape[0]).reshape(-1, head_dim // 2, 2).transpose(0, 2, 1).ravel()

    def chunks() -> Iterator[Chunk]:
        whole = joined(list(tensor.chunks()))
        yield whole[order] if len(tensor.shape) == 2 else whole[:, order]

    return replace(tensor, chunks=chunks)
