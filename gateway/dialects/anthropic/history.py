"""Anthropic's messages as a model's."""

from collections.abc import Iterator, Sequence
from typing import Literal

from gateway.dialects.shared.blocks import read_blocks
from gateway.dialects.shared.content import Parts
from gateway.dialects.shared.formats import ReasoningEffort
from gateway.dialects.shared.schema import JsonObject, Schema
from gateway.prompt.prompt import Message


class TurnConfig(Schema):
    effort: ReasoningEffort | None = None


class InputMessage(Schema):
    role: Literal["system", "user", "assistant"]
    content: Parts = []
    images: object = None  # Ollama's field, which is not read

    # For a system message.
    clear_at: Literal["next_user_message", "never"] = "never"
    output_config: TurnConfig = TurnConfig()


def read_history(given: Sequence[InputMessage]) -> list[Message]:
    last_user = max((at for at, message in enumerate(given) if message.role == "user"), default=0)
    messages: list[Message] = []
    for index, message in enumerate(given):
        if message.clear_at == "next_user_message" and index < last_user:
            continue
        if any(map(_is_summary, message.content)):
            messages.clear()  # it stands for all that came before
        messages += _as_messages(message, f"messages[{index}].content")
    return messages


def _is_summary(block: JsonObject) -> bool:
    return block.get("type") == "compaction" and bool(block.get("content"))


def _as_messages(given: InputMessage, param: str) -> Iterator[Message]:
    for message in read_blocks(given.role, given.content, param):
        # A system message may hold nothing but changes to the tools or the effort.
        if message.content or message.role != "system":
            yield message
