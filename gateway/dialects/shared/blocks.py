"""A message's parts as a model's messages, where the parts hold reasoning, calls and results too.

Anthropic's blocks have this form. Clients that move between providers send them to chat as well.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated

from pydantic import AliasChoices, BeforeValidator, Field

from gateway.dialects.shared.content import Piece, message_of, read_part
from gateway.dialects.shared.json_text import json_text
from gateway.dialects.shared.results import read_result
from gateway.dialects.shared.schema import JsonObject, Schema, validate
from gateway.errors import RequestError, as_name
from gateway.prompt.prompt import Attachment, Message, Role, ToolCall

CALL_TYPES = ("tool_use", "server_tool_use", "mcp_tool_use")
REASONING_TYPES = ("thinking", "reasoning", "reasoning_content", "reasoning_text")
ENCRYPTED_TYPES = ("redacted_thinking", "reasoning.encrypted")
# Where the providers keep the text of reasoning, from the fullest form to the shortest.
REASONING_KEYS = ("thinking", "reasoning", "reasoning_content", "text", "content", "summary")
# What a client makes of the null content beside a reply's calls.
EMPTY_TEXTS = ({"type": "text"}, {"type": "text", "text": None})


def _as_text(arguments: object) -> str:
    if not isinstance(arguments, str):
        return json_text(arguments)
    if arguments.strip() in ("", "null"):  # as some models call a tool with no parameters
        return "{}"
    return arguments


Arguments = Annotated[str, BeforeValidator(_as_text, JsonObject | str)]


class CallBlock(Schema):
    id: str = ""
    name: str = ""
    input: Arguments = "{}"


class ResultBlock(Schema):
    call_id: str = Field("", validation_alias=AliasChoices("tool_use_id", "tool_call_id"))
    content: object = ""
    is_error: bool = False
    status: object = None

    def to_message(self, param: str) -> Message:
        pieces = read_result(self.content, f"{param}.content")
        message = message_of("tool", pieces, call_id=self.call_id)
        if self.is_error or self.status == "failed":
            return replace(message, content=f"Error: {message.content}")
        if self.status == "running":
            return replace(message, content=f"Still running: {message.content}")
        return message


@dataclass
class _Turn:
    """The parts that have been read, and are not yet a message."""

    pieces: list[Piece] = field(default_factory=list)
    calls: list[ToolCall] = field(default_factory=list)
    thoughts: list[str] = field(default_factory=list)
    unreadable: list[Attachment] = field(default_factory=list)

    def add(self, role: Role, part: JsonObject, param: str) -> None:
        part_type = part.get("type")
        if part_type in CALL_TYPES:
            call = validate(CallBlock, part, param)
            self.calls.append(ToolCall(call.id, call.name, call.input))
        elif part_type in REASONING_TYPES and role == "assistant":
            self.thoughts += filter(None, [reasoning_text(part)])
        elif part_type in REASONING_TYPES:  # templates write only the assistant's reasoning
            self.pieces.append(reasoning_text(part))
        elif part_type in ENCRYPTED_TYPES:
            self.unreadable.append(Attachment("encrypted reasoning", param))
        else:
            self.pieces += read_part(part, param)

    def to_message(self, role: Role) -> Message:
        message = message_of(role, self.pieces)
        attachments = [*message.attachments, *self.unreadable]
        reasoning = "".join(self.thoughts)
        return replace(message, calls=self.calls, reasoning=reasoning, attachments=attachments)


def read_blocks(role: Role, parts: Sequence[JsonObject], param: str) -> Iterator[Message]:
    """One message at least. `param` is the path of the list in the body."""
    turn = _Turn()
    has_results = False
    for index, part in enumerate(parts):
        place = f"{param}[{index}]"
        if part.get("type") in CALL_TYPES and role != "assistant":
            raise RequestError(f"{place}: only the assistant can use a tool.", "messages")
        if role == "assistant" and part in EMPTY_TEXTS:
            continue
        if not as_name(part.get("type")).endswith("tool_result"):
            turn.add(role, part, place)
            continue
        # A tool that a server ran has its call and its result in the same message.
        if turn.calls:
            yield turn.to_message(role)
            turn = _Turn()
        yield validate(ResultBlock, part, place).to_message(place)
        has_results = True
    if turn != _Turn() or not has_results:
        yield turn.to_message(role)


def reasoning_text(given: object) -> str:
    """Reasoning comes back as a string, as a part, or as a list of either."""
    if isinstance(given, str):
        return given
    if isinstance(given, list):
        return "".join(map(reasoning_text, given))
    if isinstance(given, dict):
        texts = (reasoning_text(given.get(key)) for key in REASONING_KEYS)
        return next(filter(None, texts), "")
    return ""
