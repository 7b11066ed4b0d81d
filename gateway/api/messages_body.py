"""The request of Anthropic's /v1/messages."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from gateway.api.body import Integer, Schema, only
from gateway.api.chat_body import Content, Effort, as_parts, text_of
from gateway.api.formats import Format, ToolName
from gateway.api.generation import SamplingFields
from gateway.errors import RequestError
from gateway.prompt.prompt import Conversation, Message, ToolCall
from gateway.reply.expectation import Expectation, Tool
from gateway.reply.formats import to_json


class InputBlock(Schema):
    type: Literal["text", "thinking", "redacted_thinking", "tool_use", "tool_result"]
    text: str = ""
    thinking: str = ""
    id: str = ""
    name: str = ""
    input: dict[str, Any] = {}
    tool_use_id: str = ""
    content: Content = []
    is_error: bool = False


class InputMessage(Schema):
    role: Literal["system", "user", "assistant"]
    content: Annotated[list[InputBlock], BeforeValidator(as_parts)]

    def messages(self) -> Iterator[Message]:
        """Tool results are blocks of a user's message here, but whole messages to a model."""
        results = [block for block in self.content if block.type == "tool_result"]
        for result in results:
            text = ("Error: " if result.is_error else "") + text_of(result.content)
            yield Message("tool", text, call_id=result.tool_use_id)
        if len(results) < len(self.content) or not results:
            yield Message(
                self.role,
                "\n".join(block.text for block in self.content if block.type == "text"),
                calls=[
                    ToolCall(b.id, b.name, to_json(b.input))
                    for b in self.content
                    if b.type == "tool_use"
                ],
                reasoning="".join(block.thinking for block in self.content),
            )


class InputTool(Schema):
    type: str = "custom"  # the others are hosted, so the model can never call them
    name: ToolName
    description: str = ""
    input_schema: dict[str, Any] = {}


class ToolChoice(Schema):
    type: Literal["auto", "any", "tool", "none"] = "auto"
    name: str = ""
    disable_parallel_tool_use: bool = False


class Thinking(Schema):
    type: Literal["enabled", "adaptive", "disabled"]


class OutputConfig(Schema):
    format: Format = Format()
    effort: Effort | None = None


class CountBody(SamplingFields):
    messages: list[InputMessage] = Field(min_length=1)
    system: Content = []
    tools: list[InputTool] = []
    tool_choice: ToolChoice = ToolChoice()
    thinking: Thinking | None = None
    output_config: OutputConfig = OutputConfig()
    output_format: Format = Format()
    chat_template_kwargs: dict[str, Any] = {}
    mcp_servers: Annotated[Any, only([], because="The server calls no other server")] = None

    def conversation(self) -> Conversation:
        messages = [Message("system", text_of(self.system))] if self.system else []
        messages += [message for given in self.messages for message in given.messages()]
        if any(message.calls and message.role != "assistant" for message in messages):
            raise RequestError("messages: only the assistant can use a tool.", "messages")
        effort = self.output_config.effort
        if self.thinking:
            effort = "none" if self.thinking.type == "disabled" else effort or "medium"
        ending: Any = "continue" if messages[-1].role == "assistant" else "reply"
        return Conversation(
            messages, ending, effort, self.chat_template_kwargs, self._expectation()
        )

    def _expectation(self) -> Expectation:
        choice = self.tool_choice
        calling: Any = "required" if choice.type in ("any", "tool") else choice.type
        return Expectation(
            [Tool(t.name, t.description, t.input_schema) for t in self.tools if t.type == "custom"],
            calling,
            only=[choice.name] if choice.type == "tool" else None,
            parallel=choice.type != "tool" and not choice.disable_parallel_tool_use,
            shape=self.output_config.format.shape("output_config.format")
            or self.output_format.shape("output_format"),
        )


class MessagesBody(CountBody):
    max_tokens: Integer = Field(ge=1)
    stop: list[str] = Field([], alias="stop_sequences")
    stream: bool = False

    # These do not change the reply.
    metadata: Any = None
    service_tier: Any = None
    cache_control: Any = None
