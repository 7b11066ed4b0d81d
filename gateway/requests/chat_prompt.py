"""A conversation's prompt, unless it is so far over the context that making it would be a waste."""

from collections.abc import Iterator, Sequence
from functools import partial

from gateway.cancellation import CheckWanted
from gateway.catalog.model import Model
from gateway.errors import ContextOverflowError, TextTooLongError
from gateway.prompt.chat import ChatTemplate
from gateway.prompt.prompt import Conversation, Message, Prompt
from gateway.requests.prompt_checks import longest_prompt, refuse_far_too_long, refuse_too_many_rows

HISTORY_IN_PROMPTS = 8  # most templates leave out earlier reasoning, so a history may be longer


def chat_prompt(
    conversation: Conversation, model: Model, param: str, check_wanted: CheckWanted
) -> Prompt:
    too_long = longest_prompt(model) + 1  # to copy all of a vast text would hold the GIL
    texts = (text[:too_long] for text in texts_always_shown(_read(conversation, model)))
    refuse_far_too_long(model, " ".join(texts), param)
    refuse_too_many_rows(model, conversation, param)
    if not isinstance(model.template, ChatTemplate):
        return model.template.prompt(conversation)
    refuse_too_long_to_render(conversation, model, param)
    _refuse_too_many_messages(len(conversation.messages), model, param)
    # Whether names, reasoning and variables are shown, only the rendered text tells.
    check_text = partial(refuse_far_too_long, model, param=param)
    return model.template.prompt(conversation, check_text, check_wanted)


def refuse_too_long_to_render(conversation: Conversation, model: Model, param: str) -> None:
    longest_history = HISTORY_IN_PROMPTS * longest_prompt(model)
    if conversation.characters() > longest_history:
        raise TextTooLongError(param, longest_history)


def _refuse_too_many_messages(count: int, model: Model, param: str) -> None:
    """Each result of a tool is one, so there may be more than --max-messages, and all empty."""
    if count > model.context:
        raise ContextOverflowError(
            f"This model's maximum context length is {model.context} tokens, and {param} has "
            f"{count} messages and results. Shorten it.",
            param,
            tokens=count,
            limit=model.context,
        )


def _read(conversation: Conversation, model: Model) -> Sequence[Message]:
    if not model.info.encoder_decoder:
        return conversation.messages
    *earlier, last = conversation.messages
    return [*(message for message in earlier if message.role == "system"), last]


def texts_always_shown(messages: Sequence[Message]) -> Iterator[str]:
    for message in messages:
        yield message.content
        for call in message.calls:
            yield call.name
            yield call.arguments
