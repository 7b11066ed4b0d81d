"""The body of a response, and the request that it decodes to."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from gateway.dialects.openai.choices import MAX_LOGPROBS
from gateway.dialects.openai.responses.history import merge_assistant_messages
from gateway.dialects.openai.responses.tools import NAMESPACE_SEPARATOR, decode_tools
from gateway.dialects.shared.content import TEXT_ONLY, string_as_parts
from gateway.dialects.shared.conversation import to_role
from gateway.dialects.shared.formats import Format, ReasoningEffort
from gateway.dialects.shared.sampling import SamplingFields
from gateway.dialects.shared.schema import Integer, JsonObject, Schema, refused
from gateway.errors import RequestError, quoted
from gateway.prompt.prompt import Conversation, Message, ToolCall
from gateway.reply.constraints import ReplyConstraints
from gateway.reply.formats import to_json
from gateway.requests.request import GenerationRequest

TEXT_PART_TYPES = ("text", "input_text", "output_text", "reasoning_text", "summary_text")
NO_BACKGROUND = "Background runs are not supported"
NO_TRUNCATION = "A prompt is never cut"


class Part(Schema):
    type: Annotated[str, refused(TEXT_ONLY, unless=TEXT_PART_TYPES)]
    text: str


Parts = Annotated[list[Part], BeforeValidator(string_as_parts)]


class Item(Schema):
    type: Literal[
        "message",
        "reasoning",
        "function_call",
        "function_call_output",
        "custom_tool_call",
        "custom_tool_call_output",
    ] = "message"
    role: Literal["system", "developer", "user", "assistant"] | None = None
    content: Parts | None = None
    summary: Parts = []
    call_id: str = ""
    name: str = ""
    namespace: str = ""
    arguments: str = ""
    input: str = ""
    output: Parts = []

    def to_message(self, param: str) -> Message:
        text = "\n".join(part.text for part in self.content or self.output or self.summary)
        match self.type:
            case "message":
                if self.role is None or self.content is None:
                    raise RequestError(f"{param}: a message needs a role and content.", param)
                return Message(to_role(self.role), text)
            case "reasoning":
                return Message("assistant", "", reasoning=text)
            case "function_call":
                return self._call_message(self.arguments)
            case "custom_tool_call":
                return self._call_message(to_json({"input": self.input}))
            case "function_call_output" | "custom_tool_call_output":
                return Message("tool", text, call_id=self.call_id)

    def _call_message(self, arguments: str) -> Message:
        name = NAMESPACE_SEPARATOR.join(part for part in (self.namespace, self.name) if part)
        return Message("assistant", "", calls=[ToolCall(self.call_id, name, arguments)])


class TextOptions(Schema):
    format: Format = Format()


class ReasoningOptions(Schema):
    effort: ReasoningEffort | None = None


def _string_as_items(value: object) -> object:
    if isinstance(value, str):
        return [{"role": "user", "content": value}]
    return value


class ResponsesBody(SamplingFields):
    input: Annotated[list[Item], BeforeValidator(_string_as_items)] = []
    instructions: str = ""
    previous_response_id: str | None = None
    max_output_tokens: Integer | None = Field(None, ge=1)
    stream: bool = False
    store: bool = True
    tools: list[JsonObject] = []
    tool_choice: object = "auto"
    parallel_tool_calls: bool = True
    text: TextOptions = TextOptions()
    reasoning: ReasoningOptions = ReasoningOptions()
    chat_template_kwargs: JsonObject = {}
    metadata: JsonObject = {}

    background: Annotated[object, refused(NO_BACKGROUND, unless=[False])] = False
    conversation: Annotated[object, refused("Use previous_response_id")] = None
    prompt: Annotated[object, refused("Stored prompts are not supported")] = None
    truncation: Annotated[object, refused(NO_TRUNCATION, unless=["disabled"])] = "disabled"
    top_logprobs: Annotated[object, refused(f"Chat gives up to {MAX_LOGPROBS}", unless=[0])] = 0

    # These do not change the reply.
    include: object = None
    client_metadata: object = None
    prompt_cache_key: object = None
    prompt_cache_retention: object = None
    safety_identifier: object = None
    service_tier: object = None
    stream_options: object = None

    def to_request(self, history: Sequence[Message]) -> GenerationRequest[Conversation]:
        """`history` is the conversation up to the end of the previous response."""
        given = [item.to_message(f"input[{index}]") for index, item in enumerate(self.input)]
        messages = [*history, *merge_assistant_messages(given)]
        if not messages:
            raise RequestError("input: there is nothing to respond to.", "input")
        if self.instructions:
            messages.insert(0, Message("system", self.instructions))
        conversation = Conversation(
            messages=messages,
            reasoning_effort=self.reasoning.effort,
            template_variables=self.chat_template_kwargs,
            constraints=self._constraints(),
        )
        return GenerationRequest(conversation, "input", self.to_sampling(), self.max_output_tokens)

    def without_instructions(self, conversation: Conversation) -> Sequence[Message]:
        """Instructions hold for one response, so they are no part of the next one's history."""
        if self.instructions:
            return conversation.messages[1:]
        return conversation.messages

    def _constraints(self) -> ReplyConstraints:
        constraints = ReplyConstraints(
            tools=list(decode_tools(self.tools, "tools")),
            parallel=self.parallel_tool_calls,
            output_format=self.text.format.to_output_format("text.format"),
        )
        match self.tool_choice:
            case "none" | "auto" | "required" as tool_choice:
                return replace(constraints, tool_choice=tool_choice)
            case {"type": "function" | "custom", "name": str(name)}:
                return replace(
                    constraints, tool_choice="required", allowed_names=[name], parallel=False
                )
            case {
                "type": "allowed_tools",
                "mode": "auto" | "required" as tool_choice,
                "tools": list(allowed),
            }:
                named = [tool for tool in allowed if isinstance(tool, dict) and "name" in tool]
                names = [str(tool["name"]) for tool in named]
                return replace(constraints, tool_choice=tool_choice, allowed_names=names)
        raise RequestError(
            f"tool_choice: {quoted(self.tool_choice)} cannot be enforced.", "tool_choice"
        )
