"""The messages and tools of a chat, as Ollama's clients write them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Annotated, Literal

from pydantic import BeforeValidator

from gateway.dialects.shared.content import Parts, message_of, read_parts
from gateway.dialects.shared.formats import Function
from gateway.dialects.shared.schema import JsonObject, Schema
from gateway.errors import RequestError
from gateway.prompt.prompt import Attachment, Message, Role, ToolCall
from gateway.reply.constraints import Tool
from gateway.reply.formats import to_json

# Ollama takes any role, so frameworks pass on those of other APIs.
ROLE_SYNONYMS = {
    "developer": "system",
    "model": "assistant",
    "chatbot": "assistant",
    "function": "tool",
}


def _standard_role(role: object) -> object:
    if not isinstance(role, str):
        return role
    return ROLE_SYNONYMS.get(role.lower(), role.lower())


def pictures(images: Sequence[str], param: str) -> Iterator[Attachment]:
    for index, image in enumerate(images):
        if image:  # some apps send an empty string for none
            yield Attachment("picture", f"{param}[{index}]")


class OllamaCalledFunction(Schema):
    name: str
    arguments: JsonObject | str = {}


class OllamaCall(Schema):
    id: str = ""
    function: OllamaCalledFunction

    def to_call(self, param: str) -> ToolCall:
        """Most clients keep no id, but chat templates need one to find a call's result."""
        arguments = self.function.arguments
        if not isinstance(arguments, str):
            arguments = to_json(arguments)
        return ToolCall(self.id or param, self.function.name, arguments)


class OllamaMessage(Schema):
    # Continue sends earlier reasoning as a message of its own.
    role: Annotated[Role | Literal["thinking"], BeforeValidator(_standard_role)]
    content: Parts = []
    thinking: str = ""
    images: list[str] = []
    tool_calls: list[OllamaCall] = []
    tool_name: str = ""
    tool_call_id: str = ""
    name: str = ""  # the tool's, from clients that are older than `tool_name`

    def to_message(self, param: str) -> Message:
        if self.tool_calls and self.role != "assistant":
            place = f"{param}.tool_calls"
            raise RequestError(f"{place}: only the assistant can call a tool.", place)
        pieces = [
            *read_parts(self.content, f"{param}.content"),
            *pictures(self.images, f"{param}.images"),
        ]
        if self.role == "thinking":
            thought = message_of("assistant", pieces)
            return replace(thought, content="", reasoning=thought.content)
        calls = [
            call.to_call(f"{param}.tool_calls[{index}]")
            for index, call in enumerate(self.tool_calls)
        ]
        message = message_of(self.role, pieces, call_id=self.tool_call_id or None)
        name = self.tool_name or self.name or None
        return replace(message, name=name, calls=calls, reasoning=self.thinking)


def to_messages(given: Sequence[OllamaMessage]) -> list[Message]:
    messages: list[Message] = []
    for index, each in enumerate(given):
        message = each.to_message(f"messages[{index}]")
        if message.role == "assistant" and messages and _has_no_answer(messages[-1]):
            thought = messages.pop()
            reasoning = "\n".join(filter(None, [thought.reasoning, message.reasoning]))
            message = replace(message, reasoning=reasoning)
        messages.append(message)
    # Apps add an empty message for the reply that they are about to show.
    if len(messages) > 1 and _has_no_answer(messages[-1]) and not messages[-1].reasoning:
        messages.pop()
    return list(_with_results_paired(messages))


def _has_no_answer(message: Message) -> bool:
    return message.role == "assistant" and not message.content and not message.calls


def _with_results_paired(messages: Sequence[Message]) -> Iterator[Message]:
    unanswered: list[ToolCall] = []
    for message in messages:
        if message.calls:
            unanswered = list(message.calls)
        elif message.role == "tool" and unanswered:
            call = _answered_call(message, unanswered)
            unanswered.remove(call)
            message = replace(message, call_id=call.id)
        yield message


def _answered_call(result: Message, unanswered: Sequence[ToolCall]) -> ToolCall:
    by_id = [call for call in unanswered if call.id == result.call_id]
    by_name = [call for call in unanswered if call.name == result.name]
    return (by_id or by_name or unanswered)[0]


class OllamaTool(Schema):
    type: Literal["function", ""] = "function"
    function: Function

    def to_tool(self) -> Tool:
        tool = self.function.to_tool()
        # Go's clients write null or an empty string for a keyword that was not set.
        schema = {key: value for key, value in tool.parameters.items() if value not in (None, "")}
        if isinstance(properties := schema.get("properties"), dict):
            schema["properties"] = {
                name: _with_types_listed(field) for name, field in properties.items()
            }
        return replace(tool, parameters=schema)


def _with_types_listed(schema: object) -> object:
    """Ollama's Python client writes a union as one string: "integer, string"."""
    match schema:
        case {"type": str(types), **rest} if "," in types:
            # Its order comes from a set, and would change the prompt from run to run.
            return {"type": sorted(name.strip() for name in types.split(",")), **rest}
    return schema
