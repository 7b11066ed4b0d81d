"""The tokens that end a reply, from a GGUF file's metadata."""

from collections.abc import Mapping
from typing import Any

_KEYS = ("eos_token_id", "eot_token_id", "eom_token_id")
_OLLAMAS_KEY = "tokenizer.ggml.eos_token_ids"
# A file has room for one end id, and converters drop the others. These texts end a reply.
_TEXTS = ("<|endoftext|>", "<|end|>", "<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|end_of_text|>")
# gpt-oss and Solar end a reply with one of a pair. Their <|end|> only closes a message within it.
_MESSAGE_END = "<|end|>"
_REPLY_ENDS = (("<|return|>", "<|call|>"), ("<|flush|>", "<|calls|>"))


def end_ids(metadata: Mapping[str, Any]) -> list[int]:
    keys = [f"tokenizer.ggml.{name}" for name in _KEYS]
    tokens = metadata.get("tokenizer.ggml.tokens", [])

    def ids_of(*texts: str) -> list[int]:
        return [tokens.index(text) for text in texts if text in tokens]

    ids = [metadata[key] for key in keys if key in metadata] + ids_of(*_TEXTS)
    ids += map(int, metadata.get(_OLLAMAS_KEY, ()))
    for pair in _REPLY_ENDS:
        reply_ends = ids_of(*pair)
        if len(reply_ends) == len(pair):
            message_end = ids_of(_MESSAGE_END)
            return [token for token in ids if token not in message_end] + reply_ends
    return ids
