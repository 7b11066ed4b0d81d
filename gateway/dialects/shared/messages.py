"""The messages of OpenAI's chat, in every form that clients send them back."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal

from gateway.dialects.shared.blocks import ENCRYPTED_TYPES, Arguments, read_blocks, reasoning_text
from gateway.dialects.shared.content import Parts, message_of
from gateway.dialects.shared.custom_tools import custom_call
from gateway.dialects.shared.results import read_result
from gateway.dialects.shared.schema import JsonObject, Schema, validate
from gateway.errors import RequestError
from gateway.prompt.prompt import Attachment, Message, Role, ToolCall

LANGUAGE_FIELDS = ("source_lang_code", "target_lang_code")


class CalledFunction(Schema):
    name: str = ""
    arguments: Arguments = "{}"


class CalledCustomTool(Schema):
    name: str = ""
    input: str = ""


class MessageCall(Schema):
    id: str = ""
    function: CalledFunction | None = None
    custom: CalledCustomTool | None = None

    def to_call(self, param: str) -> ToolCall:
        if self.custom:
            return custom_call(self.id, self.custom.name, self.custom.input)
        if self.function:
            return ToolCall(self.id, self.function.name, self.function.arguments)
        raise RequestError(f"{param}.function: Field required.", f"{param}.function")


class PartsOfContent(Schema):
    content: Parts = []


class ChatMessage(Schema):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: object = None  # text or parts; a tool's result may be any JSON
    name: str | None = None
    refusal: str = ""
    audio: JsonObject = {}
    images: object = None  # Ollama's field, which is not read
    tool_calls: list[MessageCall] = []
    tool_call_id: str | None = None
    function_call: CalledFunction = CalledFunction()

    # The same reasoning, as OpenAI-compatible servers, OpenRouter and LiteLLM return it.
    reasoning_content: object = None
    reasoning: object = None
    reasoning_details: object = None
    thinking_blocks: object = None

    def to_messages(self, param: str) -> list[Message]:
        calls = self._calls(param)
        if self.role == "tool" or self.role == "function":
            return [self._result(param)]
        role: Role = "system" if self.role == "developer" else self.role
        parts = validate(PartsOfContent, {"content": self.content}, param).content
        messages = list(read_blocks(role, parts, f"{param}.content"))
        if messages[-1].role == "tool":
            if not (calls or self.refusal):
                return messages
            messages.append(Message(role, ""))
        last = self._with_refusal_and_audio(messages.pop(), param)
        ids = {call.id for call in calls}
        last = replace(
            last,
            name=self.name,
            # LangChain has each call both as a part and in `tool_calls`.
            calls=[*(call for call in last.calls if call.id not in ids), *calls],
            reasoning=self._reasoning() or last.reasoning,
            languages=_languages(parts, param),
            attachments=[*last.attachments, *self._encrypted_reasoning(param)],
        )
        return [*messages, last]

    def _calls(self, param: str) -> list[ToolCall]:
        calls = [
            call.to_call(f"{param}.tool_calls[{index}]")
            for index, call in enumerate(self.tool_calls)
        ]
        if self.function_call.name and not calls:
            calls = [ToolCall("", self.function_call.name, self.function_call.arguments)]
        if calls and self.role != "assistant":
            raise RequestError(
                f"{param}: only the assistant can call a tool.", f"{param}.tool_calls"
            )
        return calls

    def _result(self, param: str) -> Message:
        content = "" if self.content is None else self.content
        pieces = read_result(content, f"{param}.content")
        return replace(message_of("tool", pieces, call_id=self.tool_call_id), name=self.name)

    def _with_refusal_and_audio(self, message: Message, param: str) -> Message:
        said = [message.content, self.refusal]
        attachments = list(message.attachments)
        match self.audio:
            case {"transcript": str(transcript)} if transcript:
                said.append(transcript)
            case audio if audio:
                note = message_of(message.role, [Attachment("audio clip", f"{param}.audio")])
                said.append(note.content)
                attachments += note.attachments
        return replace(message, content="\n".join(filter(None, said)), attachments=attachments)

    def _reasoning(self) -> str:
        forms = (
            self.reasoning_content,
            self.reasoning,
            self.reasoning_details,
            self.thinking_blocks,
        )
        return next(filter(None, map(reasoning_text, forms)), "")

    def _encrypted_reasoning(self, param: str) -> Iterator[Attachment]:
        lists = {
            "reasoning_details": self.reasoning_details,
            "thinking_blocks": self.thinking_blocks,
        }
        for name, parts in lists.items():
            if not isinstance(parts, list):
                continue
            for index, part in enumerate(parts):
                if isinstance(part, dict) and part.get("type") in ENCRYPTED_TYPES:
                    yield Attachment("encrypted reasoning", f"{param}.{name}[{index}]")


def _languages(parts: Sequence[JsonObject], param: str) -> dict[str, str]:
    """TranslateGemma takes them beside the text."""
    languages: dict[str, str] = {}
    for part in parts:
        for name in LANGUAGE_FIELDS:
            code = part.get(name)
            if code is None:
                continue
            if not isinstance(code, str):
                raise RequestError(f"{param}: {name} should be a string.", f"{param}.content")
            if languages.setdefault(name, code) != code:
                raise RequestError(f"{param}: its parts differ in {name}.", f"{param}.content")
    return languages
