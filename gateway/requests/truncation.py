"""Which messages to leave out of a conversation that is too long, if its request allows that.

Whole turns go first, oldest first, and then the earlier tool rounds of the latest turn. So a call
keeps its results. System messages, the latest user message and the latest round always stay.
"""

from bisect import bisect_left
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import chain

from gateway.cancellation import CheckWanted, always_wanted
from gateway.catalog.model import Model
from gateway.errors import ContextOverflowError, TextTooLongError
from gateway.prompt.prompt import Conversation, Message
from gateway.requests.chat_prompt import chat_prompt
from gateway.requests.request import GenerationRequest, Input

REPLY_SHARE = 1 / 4  # of the context: the most that is freed for a reply


def messages_to_drop(
    conversation: Conversation,
    request: GenerationRequest[Input],
    model: Model,
    check_wanted: CheckWanted = always_wanted,
) -> list[int]:
    """The indices of the fewest that leave room for a reply; of all that may go, if none do."""
    if not request.may_truncate:
        return []
    if model.info.encoder_decoder:
        return []  # it is not shown the earlier turns
    limit = request.max_tokens or model.max_tokens
    least = max(request.sampling.min_tokens, 1)
    share = int(model.context * REPLY_SHARE)
    wanted = max(min(limit or share, share), least)
    # With no limit, nothing goes while a reply is possible at all.
    needed = wanted if limit else least
    if _room(conversation, model, check_wanted) >= needed:
        return []

    groups = _droppable_groups(conversation.messages)

    def first_groups(count: int) -> list[int]:
        return list(chain.from_iterable(groups[:count]))

    def is_enough(count: int) -> bool:
        check_wanted()
        return _room(without(conversation, first_groups(count)), model, check_wanted) >= wanted

    return first_groups(bisect_left(range(len(groups)), True, key=is_enough))


def without(conversation: Conversation, dropped: Collection[int]) -> Conversation:
    gone = set(dropped)
    kept = [message for index, message in enumerate(conversation.messages) if index not in gone]
    return replace(conversation, messages=kept)


def _room(conversation: Conversation, model: Model, check_wanted: CheckWanted) -> int:
    try:
        return model.context - len(chat_prompt(conversation, model, "input", check_wanted).ids)
    except (ContextOverflowError, TextTooLongError):
        return 0


def _droppable_groups(messages: Sequence[Message]) -> list[list[int]]:
    """The indices of messages that go together, in the order in which they go."""
    spoken = [index for index, message in enumerate(messages) if message.role != "system"]
    questions = [index for index in spoken if messages[index].role == "user"]
    question = questions[-1] if questions else -1
    turns = _split([index for index in spoken if index < question], messages, "user")
    rounds = _split([index for index in spoken if index > question], messages, "assistant")
    return [*turns, *rounds[:-1]]


def _split(indices: Sequence[int], messages: Sequence[Message], role: str) -> list[list[int]]:
    """Each message of the role starts a group."""
    groups: list[list[int]] = []
    for index in indices:
        if not groups or messages[index].role == role:
            groups.append([])
        groups[-1].append(index)
    return groups
