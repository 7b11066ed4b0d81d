"""A message as transformers gives it to a chat template."""

import hashlib
from typing import Any, Literal

from gateway.prompt.prompt import Message, ToolCall
from gateway.reply.formats import as_object

# How earlier tool calls are given to a template, from the least change to the most.
CallStyle = Literal[
    "object arguments",
    "string arguments",
    "null content",
    "string arguments, null content",
    "one call a turn",
    "text",
]
Turn = dict[str, Any]
_REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking")


def as_turn(message: Message, style: CallStyle, needs_reasoning_field: bool) -> Turn:
    fields: Turn = {"role": message.role, "content": message.content}
    if message.name:
        fields["name"] = message.name
    if message.calls:
        fields["tool_calls"] = [_as_call(call, style) for call in message.calls]
        if "null content" in style and not message.content:
            fields["content"] = None
    if message.call_id:
        fields["tool_call_id"] = short_id(message.call_id)
    if message.reasoning or (needs_reasoning_field and message.role == "assistant"):
        fields |= dict.fromkeys(_REASONING_FIELDS, message.reasoning)
    return fields


def with_text_as_part(turn: Turn) -> Turn:
    if not isinstance(turn["content"], str):
        return turn
    return turn | {"content": [{"type": "text", "text": turn["content"]}]}


def short_id(call_id: str) -> str:
    """Mistral's templates insist on nine letters or digits."""
    return hashlib.sha256(call_id.encode()).hexdigest()[:9]


def _as_call(call: ToolCall, style: CallStyle) -> dict[str, Any]:
    function: dict[str, Any] = {"name": call.name, "arguments": call.arguments}
    if "string arguments" not in style:
        function["arguments"] = as_object(call.arguments)
    return {"id": short_id(call.id), "type": "function", "function": function}
