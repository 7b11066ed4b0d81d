"""GGUF files written with the `gguf` package, in llama.cpp's dialect and in candle's."""

import json
import shutil

import gguf
import numpy as np
import torch

from backends.checkpoint.checkpoint import Source
from backends.loader.open_checkpoint import open_checkpoint
from tests.support.checkpoints import (
    END,
    SPECIALS,
    START,
    TEMPLATE,
    byte_tokenizer,
    reference_model,
)

Type = gguf.GGMLQuantizationType
INTERLEAVED = ("llama", "smollm3", "granite")
# Where each K and IQ type keeps its float16 factors, and values that give weights of about 0.1.
K_FACTORS = {
    Type.Q4_K: {0: 3e-4, 2: 2.2e-3},
    Type.Q5_K: {0: 1.5e-4, 2: 2.3e-3},
    Type.Q6_K: {208: 6e-5},
    Type.Q3_K: {108: 2e-3},
    Type.Q2_K: {80: 8e-3, 82: 1.1e-2},
    Type.IQ4_NL: {0: 1.4e-3},
    Type.IQ4_XS: {0: 8e-5},
}


def encode(weights, kind, seed=0):
    """The package cannot make K and IQ types, so those get random blocks for the weights."""
    if kind not in K_FACTORS:
        return gguf.quantize(weights, kind)
    block, size = gguf.GGML_QUANT_SIZES[kind]
    raw = np.random.default_rng(seed).integers(0, 256, (weights.size // block, size), np.uint8)
    for at, factor in K_FACTORS[kind].items():
        raw[:, at : at + 2] = np.array([factor], np.float16).view(np.uint8)
    return raw.reshape(len(weights), -1)


def bits_in_a_file(name):
    block, size = gguf.GGML_QUANT_SIZES[Type[name.upper()]]
    return 8 * size / block


def write(path, architecture, tensors, describe=lambda writer: None, **options):
    """`tensors` maps names to a type and the encoded data."""
    writer = gguf.GGUFWriter(path, architecture or "", **options)
    if architecture is None:
        writer.kv_data[0].clear()
    describe(writer)
    for name, (kind, data) in tensors.items():
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def candle_madlad(source, folder, packed_as=Type.Q4_K):
    """Version 2, no metadata, and one type. Returns transformers' model of the same weights."""
    model, tensors = reference_model(source), {}
    for seed, (name, weight) in enumerate(model.named_parameters()):
        kind = packed_as if weight.ndim == 2 and weight.shape[1] % 256 == 0 else Type.F32
        data = encode(weight.numpy(), kind, seed)
        if name.endswith("Attention.q.weight"):  # T5 does not scale its scores
            blocks = data.view(np.float16).reshape(weight.numel() // 256, -1)
            blocks[:, [at // 2 for at in K_FACTORS[kind]]] /= 16
        weight.copy_(torch.tensor(gguf.dequantize(data, kind)))
        tensors[name.replace("shared", "decoder.embed_tokens")] = kind, data
    file_name = f"model-{packed_as.name.replace('_', '').lower()}.gguf"
    with write(folder / file_name, None, tensors).open("r+b") as file:
        file.seek(4)
        file.write(b"\2")
    shutil.copy(source / "config.json", folder)
    tokenizer = open_checkpoint(Source(str(source))).tokenizer.tokenizer
    tokenizer.save(str(folder / "tokenizer.json"))
    return model


def llama_cpp_file(source, path, architecture, more=lambda writer: None, **options):
    """A tiny checkpoint in float32, under the names that the package's own table gives."""
    model = reference_model(source)
    config = json.loads((source / "config.json").read_text())
    arch = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    names, tensors = gguf.get_tensor_name_map(arch, 8), {}
    for name, weight in model.named_parameters():
        data = weight.numpy()
        if architecture == "gemma3" and name.endswith("norm.weight"):
            data = data + 1
        if architecture in INTERLEAVED and ("q_proj" in name or "k_proj" in name):
            halves = data.reshape(-1, 2, _head_dim(config) // 2, *data.shape[1:])
            data = halves.swapaxes(1, 2).reshape(data.shape)
        tensors[names.get_name(name, try_suffixes=(".weight", ".bias"))] = Type.F32, data

    rope = config.get("rope_parameters", {})
    if rope.get("rope_type") == "llama3":
        plain = rope["rope_theta"] ** -np.linspace(0, 1, config["head_dim"] // 2, endpoint=False)
        factors = plain / model.model.rotary_emb.inv_freq.numpy()
        tensors["rope_freqs.weight"] = Type.F32, factors.astype(np.float32)
    for which in ("short", "long") if "long_factor" in rope else ():
        factors = np.array(rope[f"{which}_factor"], np.float32)
        tensors[f"rope_factors_{which}.weight"] = Type.F32, factors

    def describe(writer):
        (_describe_t5 if architecture == "t5" else _describe_decoder)(writer, config)
        _describe_tokenizer(writer)
        more(writer)

    return write(path, architecture, tensors, describe, **options)


def _head_dim(config):
    return config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]


def _describe_decoder(writer, config):
    heads, rope, dim = config["num_attention_heads"], config["rope_parameters"], _head_dim(config)
    if config["model_type"] == "gemma3_text":
        writer.add_sliding_window(config["sliding_window"])
        writer.add_final_logit_softcapping(config["final_logit_softcapping"])
        rope = rope["full_attention"]
        writer.add_rope_scaling_type(gguf.RopeScalingType.LINEAR)
        writer.add_rope_scaling_factor(rope["factor"])
    if config["model_type"] == "granite":
        writer.add_attention_scale(config["attention_multiplier"])
        writer.add_embedding_scale(config["embedding_multiplier"])
        writer.add_residual_scale(config["residual_multiplier"])
        writer.add_logit_scale(config["logits_scaling"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_key_length(dim)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(rope["rope_theta"])
    writer.add_rope_dimension_count(int(dim * rope.get("partial_rotary_factor", 1)))
    if "long_factor" in rope:
        writer.add_rope_scaling_orig_ctx_len(rope["original_max_position_embeddings"])


def _describe_t5(writer, config):
    writer.add_context_length(512)
    writer.add_embedding_length(config["d_model"])
    writer.add_feed_forward_length(config["d_ff"])
    writer.add_block_count(config["num_layers"])
    writer.add_decoder_block_count(config["num_decoder_layers"])
    writer.add_head_count(config["num_heads"])
    writer.add_key_length(config["d_kv"])
    writer.add_layer_norm_rms_eps(config["layer_norm_epsilon"])
    writer.add_relative_attn_buckets_count(config["relative_attention_num_buckets"])


def _describe_tokenizer(writer):
    ids = byte_tokenizer().get_vocab()
    writer.add_tokenizer_model("gpt2")
    writer.add_token_list([*sorted(ids, key=ids.get), "zq"])
    writer.add_token_types([1] * 256 + [3] * len(SPECIALS) + [1])
    writer.add_token_merges(["z q"])
    writer.add_bos_token_id(START)
    writer.add_eos_token_id(END)
    writer.add_chat_template(TEMPLATE)
