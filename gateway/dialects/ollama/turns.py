"""The `context` of /api/generate: the turns so far, as numbers that the client sends back.

Ollama gives token ids. The turns themselves serve better: the chat template can write them
properly, the oldest can be dropped whole, and they mean the same to every model.

The numbers are a version mark, then the JSON of [role, text] pairs, three bytes to a number.
"""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import FailFast, TypeAdapter
from pydantic_core import to_json

from gateway.errors import RequestError
from gateway.prompt.prompt import Message

VERSION_1 = 2**24 + 1  # no token id is so large
BYTES_PER_NUMBER = 3  # so that it fits a signed 32-bit integer
LOST_PICTURE = "[The picture here is no longer shown.]"
NO_PICTURES_KEPT = "context keeps no pictures, so a note stands for each; /api/chat keeps them."

Turn = tuple[Literal["system", "user", "assistant"], str]


def encode_turns(messages: Sequence[Message]) -> list[int]:
    text = to_json([(message.role, _text_of(message)) for message in messages])
    starts = range(0, len(text), BYTES_PER_NUMBER)
    groups = (text[start : start + BYTES_PER_NUMBER].ljust(BYTES_PER_NUMBER) for start in starts)
    return [VERSION_1, *map(int.from_bytes, groups)]


def _text_of(message: Message) -> str:
    text = message.content
    for picture in message.pictures:
        text = text.replace(picture.mark, f"{LOST_PICTURE}\n")
    return text


def context_warnings(turns: Sequence[Message]) -> list[str]:
    has_lost = any(turn.role == "user" and LOST_PICTURE in turn.content for turn in turns)
    return [NO_PICTURES_KEPT] if has_lost else []


def decode_turns(numbers: Sequence[int]) -> list[Message]:
    if not numbers:
        return []
    refusal = RequestError(
        "context: it is not one that this server gave. Send the context of an earlier reply "
        "unchanged, or leave it out to start a new conversation.",
        "context",
    )
    if numbers[0] != VERSION_1:
        raise refusal
    try:
        text = b"".join(number.to_bytes(BYTES_PER_NUMBER) for number in numbers[1:])
        turns = TypeAdapter[list[Turn]](Annotated[list[Turn], FailFast()]).validate_json(text)
    except (OverflowError, ValueError):
        raise refusal from None
    return [Message(role, content) for role, content in turns]
