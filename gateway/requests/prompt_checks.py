"""Refuses a prompt that a model cannot read: unknown token ids, or more than its context."""

from collections.abc import Collection

from gateway.catalog.model import LoadedModel, Model
from gateway.errors import ContextOverflowError, RequestError, TextTooLongError, quoted
from gateway.prompt.prompt import Conversation, Prompt

QUICK_TO_TOKENIZE = 2**17  # characters
TOKENS_ADDED_BY_A_CUT = 16  # at most, when a text is cut in the middle of a word
# A tokenizer may make one token of any amount of white space, or of unknown characters.
MOST_CHARACTERS_A_TOKEN = 16
LEAST_LIMIT_ON_CHARACTERS = 2**20
DECODER_START_TOKENS = 2  # at most, before an encoder-decoder's reply


def check_token_ids(model: Model, ids: Collection[int], param: str) -> None:
    if not ids:
        return
    size = model.info.vocab_size
    for token in (min(ids), max(ids)):
        if not 0 <= token < size:
            raise RequestError(
                f"{param}: the token id {quoted(token)} is outside this model's vocabulary "
                f"(0 to {size - 1}).",
                param,
            )


def check_min_tokens(min_tokens: int, max_tokens: int | None) -> None:
    if max_tokens is not None and min_tokens > max_tokens:
        raise RequestError(
            f"min_tokens is {min_tokens}, but this reply has room for only {max_tokens} tokens. "
            "Lower it, or allow a longer reply.",
            "min_tokens",
        )


def longest_prompt(model: LoadedModel) -> int:
    """In characters."""
    default = max(MOST_CHARACTERS_A_TOKEN * model.context, LEAST_LIMIT_ON_CHARACTERS)
    return model.max_prompt_length or default


def refuse_far_too_long(model: LoadedModel, text: str, param: str) -> None:
    """Tokenizing takes a second and 100 MB for each megabyte, so a long text goes in parts."""
    limit = longest_prompt(model)
    count = 0
    for cuts, end in enumerate(range(QUICK_TO_TOKENIZE, len(text), QUICK_TO_TOKENIZE), 1):
        if end > limit:
            break
        count += len(model.vocabulary.encode(text[end - QUICK_TO_TOKENIZE : end]))
        if count > model.context + cuts * TOKENS_ADDED_BY_A_CUT:
            raise ContextOverflowError(
                f"This model's maximum context length is {model.context} tokens, and the first "
                f"{end} characters of {param} have {count} tokens. Shorten it.",
                param,
                tokens=count,
                limit=model.context,
            )
    if len(text) > limit:
        raise TextTooLongError(param, limit)


def refuse_too_many_rows(model: Model, conversation: Conversation, param: str) -> None:
    """It needs no tokenizing, and can say that the pictures are at fault."""
    rows = conversation.picture_rows()
    if rows > model.context:
        raise ContextOverflowError(
            f"This model's maximum context length is {model.context} tokens, and the pictures in "
            f'{param} alone have {rows} tokens. Send fewer, or smaller ones, or use detail "low".',
            param,
            tokens=rows,
            limit=model.context,
        )


def reply_limit(model: Model, prompt: Prompt, max_tokens: int | None, param: str) -> int:
    """The most tokens that may be generated: `max_tokens`, or less if the context ends first."""
    if not prompt.ids:
        raise RequestError(f"{param}: there is no text to start from.", param)
    room = model.context - len(prompt.ids)
    only_scores_prompt = max_tokens == 0
    if model.info.encoder_decoder and room >= 0:
        # The decoder has a context of its own.
        room = model.context - len(prompt.reply_start) - DECODER_START_TOKENS
    elif room < 0 or (room == 0 and not only_scores_prompt):
        raise ContextOverflowError(
            f"This model's maximum context length is {model.context} tokens, and the prompt has "
            f"{len(prompt.ids)} tokens, which leaves no room for a reply. Shorten it.",
            param,
            tokens=len(prompt.ids),
            limit=min(model.context, len(prompt.ids) - 1),  # a prompt may just fill the context
        )
    if max_tokens is None:
        return room
    return min(max_tokens, room)
