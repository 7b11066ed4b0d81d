"""The text model's settings inside a multimodal checkpoint's."""

from backends.checkpoint.config import Config

# These add nothing to a prompt of text. Each has the type of its text model, unless that says.
TEXT_MODEL_TYPES = {
    "gemma3": "gemma3_text",
    "gemma4": "gemma4_text",
    "gemma4_unified": "gemma4_unified_text",
    "idefics3": "llama",
    "lfm2_vl": "lfm2",
    "lfm3_vl": "lfm3",
    "mistral3": "mistral",
    "qwen3_5": "qwen3_5_text",
    "qwen3_5_moe": "qwen3_5_moe_text",
    "qwen3_vl": "qwen3_vl_text",
    "qwen3_vl_moe": "qwen3_vl_moe_text",
    "smolvlm": "llama",
}


def text_config(config: Config) -> Config:
    outer_type = config.get("model_type")
    if outer_type not in TEXT_MODEL_TYPES:
        return config
    inner = dict(config.get("text_config") or config)
    if inner.get("model_type", outer_type) == outer_type:
        inner["model_type"] = TEXT_MODEL_TYPES[outer_type]
    if "tie_word_embeddings" in config:
        is_tied = config["tie_word_embeddings"] or inner.get("tie_word_embeddings", False)
        inner["tie_word_embeddings"] = is_tied
    return inner
