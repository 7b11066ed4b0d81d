"""Items as a model's messages: reasoning, text and calls are separate items, but one message."""

from collections.abc import Sequence
from dataclasses import replace

from gateway.prompt.prompt import Message, ToolCall
from gateway.reply.blocks import Block


def merge_assistant_messages(messages: Sequence[Message]) -> list[Message]:
    merged: list[Message] = []
    for message in messages:
        if merged and _continues(merged[-1], message):
            previous = merged[-1]
            merged[-1] = replace(
                previous,
                content=previous.content + message.content,
                calls=[*previous.calls, *message.calls],
                reasoning=previous.reasoning + message.reasoning,
            )
        else:
            merged.append(message)
    return merged


def _continues(previous: Message, message: Message) -> bool:
    if previous.role != "assistant" or message.role != "assistant":
        return False
    has_only_reasoned = not (previous.content or previous.calls)
    return has_only_reasoned or bool(message.calls)


def reply_as_messages(blocks: Sequence[Block]) -> list[Message]:
    """The same messages as if the client had sent the reply's items back."""
    return merge_assistant_messages([_as_message(block) for block in blocks])


def _as_message(block: Block) -> Message:
    if block.kind == "call":
        call = ToolCall(f"call_{block.id}", block.name, block.text)
        return Message("assistant", "", calls=[call])
    if block.kind == "reasoning":
        return Message("assistant", "", reasoning=block.text)
    return Message("assistant", block.text)
