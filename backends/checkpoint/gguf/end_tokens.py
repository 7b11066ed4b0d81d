"""The tokens that end a reply, from a GGUF file's metadata."""

from collections.abc import Mapping
from typing import Any

_KEYS = ("eos_token_id", "eot_token_id", "eom_token_id")
# A file has room for one end id, and converters drop the others. These texts always end a reply.
_TEXTS = ("<|endoftext|>", "<|end|>", "<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|end_of_text|>")


def end_ids(metadata: Mapping[str, Any]) -> list[int]:
    keys = [f"tokenizer.ggml.{name}" for name in _KEYS]
    stated = [metadata[key] for key in keys if key in metadata]
    tokens = metadata.get("tokenizer.ggml.tokens", [])
    return stated + [tokens.index(text) for text in _TEXTS if text in tokens]
