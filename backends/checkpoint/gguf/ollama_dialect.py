"""Ollama's own converter writes some families otherwise than llama.cpp's. This undoes that.

A file of llama.cpp's passes unchanged.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from backends.checkpoint.gguf.header import Entry, Header
from backends.protocol import LoadError

Settings = dict[str, Any]  # the metadata, without the architecture's prefix
Entries = Mapping[str, Entry]

_ARCHITECTURES = {"gptoss": "gpt-oss"}
_TOWER_TENSORS = ("v.", "mm.", "a.", "vision_tower.", "model.vision_tower.")
_TOWER_KEYS = re.compile(r"(vision|audio|mm)[._]|image_token|spatial_merge_size")
# An MTP head under these names is not read. It only drafts, so replies are the same without it.
_MTP_TENSORS = "mtp."
_EXPERTS = "blk.0.ffn_gate_exps.weight"
_PRE_TOKENIZER = "tokenizer.ggml.pre"
_TOKEN_LISTS = ("tokenizer.ggml.tokens", "tokenizer.ggml.scores", "tokenizer.ggml.token_type")
_GEMMA3_LONG_CONTEXT = 131_072

_RENAMED_KEYS = {
    "rope.global.freq_base": "rope.freq_base",
    "rope.local.freq_base": "rope.freq_base_swa",
    "rope.scaling.beta_fast": "rope.scaling.yarn_beta_fast",
    "rope.scaling.beta_slow": "rope.scaling.yarn_beta_slow",
    "rope.scaling.mscale_all_dim": "rope.scaling.yarn_log_multiplier",
    "rope.scaling_beta": "attention.temperature_scale",
}
# Only Ollama's converter writes these.
_OWN_KEYS = (*_RENAMED_KEYS, "ssm.v_head_reordered", "tokenizer.ggml.add_padding_token")
# By architecture, what follows "blk.N." in a tensor's name.
_RENAMED_TENSORS = {
    "gpt-oss": {
        "attn_out.weight": "attn_output.weight",
        "attn_out.bias": "attn_output.bias",
        "attn_sinks": "attn_sinks.weight",
        "ffn_norm.weight": "post_attention_norm.weight",
    },
    "gemma4": {"ffn_gate_inp.per_expert_scale": "ffn_down_exps.scale"},
    "qwen35": {"ssm_dt": "ssm_dt.bias"},
    "qwen35moe": {"ssm_dt": "ssm_dt.bias"},
}


def holds_tower(header: Header) -> bool:
    """Ollama keeps a vision tower among the weights, where llama.cpp has an mmproj file."""
    is_decoder = "token_embd.weight" in header.entries
    return is_decoder and any(name.startswith(_TOWER_TENSORS) for name in header.entries)


def in_llama_cpp_dialect(header: Header) -> Header:
    stated = header.metadata.get("general.architecture", "")
    architecture = _ARCHITECTURES.get(stated, stated)
    if architecture not in _REPAIRS:
        return header
    if architecture == "gemma3" and "dense.0.weight" in header.entries:
        raise LoadError(
            "it is EmbeddingGemma in a layout that only Ollama reads; name its repository on "
            "huggingface.co, google/embeddinggemma-300m"
        )
    prefix = f"{stated}."
    settings = {key.removeprefix(prefix): value for key, value in header.metadata.items()}
    if not _is_ollamas(header, settings):
        return header

    settings = _standard_settings(settings)
    settings["general.architecture"] = architecture
    entries = _standard_entries(header.entries, _RENAMED_TENSORS.get(architecture, {}))
    if experts := entries.get(_EXPERTS):
        settings.setdefault("expert_feed_forward_length", experts.shape[-2])
    _REPAIRS[architecture](settings, entries)
    metadata = {}
    for key, value in settings.items():
        is_general = key in header.metadata or key.startswith("tokenizer.")
        metadata[key if is_general else f"{architecture}.{key}"] = value
    return Header(metadata, entries)


def _is_ollamas(header: Header, settings: Settings) -> bool:
    architecture = settings["general.architecture"]
    if architecture == "gemma4" and settings.get(_PRE_TOKENIZER) == "gemma4":
        return bool(settings.get("tokenizer.ggml.model") == "llama")
    has_own_keys = any(key in settings for key in _OWN_KEYS)
    return architecture in _ARCHITECTURES or has_own_keys or holds_tower(header)


def _standard_settings(settings: Settings) -> Settings:
    standard = {}
    for key, value in settings.items():
        # Ollama writes 0 or "" for what a model's config.json leaves out.
        is_unset = key.startswith("rope.scaling") and not value
        if not (is_unset or _TOWER_KEYS.match(key)):
            standard[_RENAMED_KEYS.get(key, key)] = value
    return standard


def _standard_entries(entries: Entries, renamed: Mapping[str, str]) -> dict[str, Entry]:
    standard = {}
    for name, entry in entries.items():
        if layer := re.fullmatch(r"(blk\.\d+\.)(.+)", name):
            standard[layer[1] + renamed.get(layer[2], layer[2])] = entry
        elif not name.startswith((*_TOWER_TENSORS, _MTP_TENSORS)):
            standard[name] = entry
    return standard


def _gemma3(settings: Settings, entries: Entries) -> None:
    settings.setdefault("attention.layer_norm_rms_epsilon", 1e-6)
    settings.setdefault("rope.freq_base", 1e6)
    settings.setdefault("tokenizer.ggml.add_space_prefix", False)
    if settings.get("context_length", 0) >= _GEMMA3_LONG_CONTEXT:  # all sizes above 1B
        settings.setdefault("rope.scaling.type", "linear")
        settings.setdefault("rope.scaling.factor", 8.0)
    if embeddings := entries.get("token_embd.weight"):  # a picture's token may have no row
        for key in settings.keys() & _TOKEN_LISTS:
            settings[key] = settings[key][: embeddings.shape[0]]


def _gemma4(settings: Settings, entries: Entries) -> None:
    if settings.get("tokenizer.ggml.model") == "llama":
        settings["tokenizer.ggml.model"] = "gemma4"


def _gpt_oss(settings: Settings, entries: Entries) -> None:
    if _EXPERTS not in entries:
        raise LoadError(
            "it is in an early layout of Ollama's for gpt-oss; pull it again, or name its GGUF "
            "repository on huggingface.co"
        )
    settings.setdefault("rope.scaling.type", "yarn")
    _name_pre_tokenizer(settings, "gpt-4o")


def _mistral3(settings: Settings, entries: Entries) -> None:
    settings.pop("rope.scaling.mscale", None)  # it is 1, which llama.cpp's files take for granted
    _name_pre_tokenizer(settings, "tekken")


def _qwen3_vl(settings: Settings, entries: Entries) -> None:
    settings.setdefault("rope.dimension_sections", _sections(settings))
    _name_pre_tokenizer(settings, "qwen2")


def _qwen3_5(settings: Settings, entries: Entries) -> None:
    if not settings.pop("ssm.v_head_reordered", True):
        raise LoadError(
            "its value heads are in an order that only Ollama reads; name its GGUF repository "
            "on huggingface.co"
        )
    # It has a count for each layer, which is 0 where the attention is linear.
    key_heads = np.ravel(settings.get("attention.head_count_kv", []))
    if len(key_heads) > 1:
        settings["attention.head_count_kv"] = int(key_heads.max())
        settings["attention.recurrent_layers"] = key_heads == 0
    settings.setdefault("rope.dimension_sections", _sections(settings))
    for repeated in ("mrope_sections", "rope.mrope_section", "rope.mrope_interleaved"):
        settings.pop(repeated, None)


def _sections(settings: Settings) -> Any:
    """Of M-RoPE. The default is that of every Qwen3-VL."""
    return settings.pop("mrope_sections", np.array([24, 20, 20]))


def _name_pre_tokenizer(settings: Settings, name: str) -> None:
    """Ollama's code knows each family's, so its files need not say."""
    if settings.get(_PRE_TOKENIZER, "default") == "default":
        settings[_PRE_TOKENIZER] = name


_REPAIRS: Mapping[str, Callable[[Settings, Entries], None]] = {
    "gemma3": _gemma3,
    "gemma4": _gemma4,
    "gpt-oss": _gpt_oss,
    "mistral3": _mistral3,
    "qwen3vl": _qwen3_vl,
    "qwen3vlmoe": _qwen3_vl,
    "qwen35": _qwen3_5,
    "qwen35moe": _qwen3_5,
}
