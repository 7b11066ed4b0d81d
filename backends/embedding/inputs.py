"""What a checkpoint's files say of its inputs, for our encoders and the fallback alike."""

from backends.checkpoint.checkpoint import Checkpoint
from backends.checkpoint.config import Config
from backends.checkpoint.kind import ROBERTA_TYPES
from backends.fallback.model import UNSTATED_CONTEXT

NO_LIMIT = 2**30  # transformers writes 1e30 for a tokenizer that has none
# transformers gives token types only for a tokenizer class that asks for them.
_PLAIN_TOKENIZERS = ("TokenizersBackend", "PreTrainedTokenizerFast")
_ROPE_SETTINGS = ("rope_parameters", "rope_theta", "global_rope_theta", "rotary_emb_base")


def first_position(config: Config) -> int:
    """RoBERTa counts its positions from after the padding token's id."""
    if config.get("model_type") not in ROBERTA_TYPES:
        return 0
    return int(config.get("pad_token_id", 1)) + 1


def context_length(checkpoint: Checkpoint, positions: int | None) -> int:
    """The most tokens of an input. `positions` is the config's, if the model has a limit."""
    stated = checkpoint.sentence_config.get("max_seq_length")
    length = stated or checkpoint.tokenizer_config.get("model_max_length") or NO_LIMIT
    # With no table of positions to run out of, the stated length stands, even if it is greater.
    is_rotary = any(checkpoint.config.get(key) for key in _ROPE_SETTINGS)
    if positions and positions > 0 and not (stated and is_rotary):
        length = min(length, positions - first_position(checkpoint.config))
    return int(length) if length < NO_LIMIT else UNSTATED_CONTEXT


def expects_chat_template(checkpoint: Checkpoint) -> bool:
    """Whether sentence-transformers would render each input as a message."""
    if stated := checkpoint.sentence_config.get("modality_config"):
        return "message" in stated
    return bool(checkpoint.tokenizer.chat_template) and not checkpoint.embedding_modules


def takes_token_types(checkpoint: Checkpoint) -> bool:
    """Whether the second text of a pair is marked as such."""
    settings = checkpoint.tokenizer_config
    if checkpoint.config.get("type_vocab_size", 2) < 2:
        return False
    if "model_input_names" in settings:
        return "token_type_ids" in settings["model_input_names"]
    return settings.get("tokenizer_class") not in _PLAIN_TOKENIZERS
