"""The messages of a chat, as Ollama's clients write them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Annotated, Literal

from pydantic import BeforeValidator

from gateway.dialects.ollama.tools import plain_name
from gateway.dialects.shared.content import Piece, message_of, read_parts
from gateway.dialects.shared.messages import CalledFunction, PartsOfContent
from gateway.dialects.shared.results import read_result
from gateway.dialects.shared.schema import Schema, validate
from gateway.errors import RequestError
from gateway.prompt.prompt import Attachment, Message, PictureSource, Role, ToolCall
from gateway.prompt.rewrites import runs_of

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
            source = PictureSource(image, leads=True)
            yield Attachment("picture", f"{param}[{index}]", source=source)


class OllamaCall(Schema):
    id: str = ""
    function: CalledFunction

    def to_call(self) -> ToolCall:
        return ToolCall(self.id, plain_name(self.function.name), self.function.arguments)


class OllamaMessage(Schema):
    # Continue sends earlier reasoning as a message of its own.
    role: Annotated[Role | Literal["thinking"], BeforeValidator(_standard_role)]
    content: object = None  # text or parts; a tool's result may be any JSON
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
        pieces = [*self._read_content(param), *pictures(self.images, f"{param}.images")]
        if self.role == "thinking":
            thought = message_of("assistant", pieces)
            unseen = [replace(each, source=None) for each in thought.attachments]
            return replace(thought, content="", reasoning=thought.content, attachments=unseen)
        calls = [call.to_call() for call in self.tool_calls]
        message = message_of(self.role, pieces, call_id=self.tool_call_id or None)
        name = self.tool_name or self.name
        if self.role == "tool":
            name = plain_name(name)
        return replace(message, name=name or None, calls=calls, reasoning=self.thinking)

    def _read_content(self, param: str) -> Iterable[Piece]:
        if self.content is None:
            return []
        if self.role == "tool":
            return read_result(self.content, f"{param}.content")
        parts = validate(PartsOfContent, {"content": self.content}, param).content
        return read_parts(parts, f"{param}.content")


def to_messages(given: Sequence[OllamaMessage]) -> list[Message]:
    read = (each.to_message(f"messages[{index}]") for index, each in enumerate(given))
    messages = [_with_earlier_thoughts(run) for run in runs_of(read, _follows_thought)]
    # Apps add an empty message for the reply that they are about to show.
    if len(messages) > 1 and _has_no_answer(messages[-1]) and not messages[-1].reasoning:
        messages.pop()
    return _without_stray_call_ids(messages)


def _follows_thought(previous: Message, message: Message) -> bool:
    return message.role == "assistant" and _has_no_answer(previous)


def _with_earlier_thoughts(run: Sequence[Message]) -> Message:
    reasoning = "\n".join(message.reasoning for message in run if message.reasoning)
    attachments = [attachment for message in run for attachment in message.attachments]
    return replace(run[-1], reasoning=reasoning, attachments=attachments)


def _has_no_answer(message: Message) -> bool:
    return message.role == "assistant" and not message.content and not message.calls


def _without_stray_call_ids(messages: Sequence[Message]) -> list[Message]:
    """Some clients keep a result's id and drop the call's. Then name and order must pair them."""
    ids = {call.id for message in messages for call in message.calls}
    return [each if each.call_id in ids else replace(each, call_id=None) for each in messages]
