"""The body of a message, and the request that it decodes to."""

from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from gateway.dialects.shared.content import Content, string_as_parts, text_of
from gateway.dialects.shared.formats import Format, ReasoningEffort, ToolName
from gateway.dialects.shared.sampling import SamplingFields
from gateway.dialects.shared.schema import Integer, JsonObject, Schema, refused
from gateway.errors import RequestError
from gateway.prompt.prompt import Conversation, Message, ToolCall
from gateway.reply.constraints import ReplyConstraints, Tool
from gateway.reply.formats import to_json
from gateway.requests.request import GenerationRequest


class InputBlock(Schema):
    type: Literal["text", "thinking", "redacted_thinking", "tool_use", "tool_result"]
    text: str = ""
    thinking: str = ""
    id: str = ""
    name: str = ""
    input: JsonObject = {}
    tool_use_id: str = ""
    content: Content = []
    is_error: bool = False

    def to_call(self) -> ToolCall:
        return ToolCall(self.id, self.name, to_json(self.input))

    def to_tool_message(self) -> Message:
        text = text_of(self.content)
        if self.is_error:
            text = f"Error: {text}"
        return Message("tool", text, call_id=self.tool_use_id)


class InputMessage(Schema):
    role: Literal["system", "user", "assistant"]
    content: Annotated[list[InputBlock], BeforeValidator(string_as_parts)]

    def to_messages(self) -> Iterator[Message]:
        """Tool results are blocks of a user's message here, but whole messages to a model."""
        results = self._blocks("tool_result")
        for result in results:
            yield result.to_tool_message()
        if results and len(results) == len(self.content):
            return
        yield Message(
            role=self.role,
            content="\n".join(block.text for block in self._blocks("text")),
            calls=[block.to_call() for block in self._blocks("tool_use")],
            reasoning="".join(block.thinking for block in self.content),
        )

    def _blocks(self, block_type: str) -> list[InputBlock]:
        return [block for block in self.content if block.type == block_type]


class InputTool(Schema):
    type: str = "custom"  # the others are hosted, so the model can never call them
    name: ToolName
    description: str = ""
    input_schema: JsonObject = {}

    def to_tool(self) -> Tool:
        return Tool(self.name, self.description, self.input_schema)


class ToolChoice(Schema):
    type: Literal["auto", "any", "tool", "none"] = "auto"
    name: str = ""
    disable_parallel_tool_use: bool = False


class Thinking(Schema):
    type: Literal["enabled", "adaptive", "disabled"]


class OutputConfig(Schema):
    format: Format = Format()
    effort: ReasoningEffort | None = None


class CountBody(SamplingFields):
    messages: list[InputMessage] = Field(min_length=1)
    system: Content = []
    tools: list[InputTool] = []
    tool_choice: ToolChoice = ToolChoice()
    thinking: Thinking | None = None
    output_config: OutputConfig = OutputConfig()
    output_format: Format = Format()
    chat_template_kwargs: JsonObject = {}
    mcp_servers: Annotated[object, refused("The server calls no other server", unless=[[]])] = None

    def to_conversation(self) -> Conversation:
        messages = []
        if self.system:
            messages.append(Message("system", text_of(self.system)))
        for given in self.messages:
            messages.extend(given.to_messages())
        if any(message.calls and message.role != "assistant" for message in messages):
            raise RequestError("messages: only the assistant can use a tool.", "messages")
        return Conversation(
            messages=messages,
            ending="continue" if messages[-1].role == "assistant" else "reply",
            reasoning_effort=self._reasoning_effort(),
            template_variables=self.chat_template_kwargs,
            constraints=self._constraints(),
        )

    def _reasoning_effort(self) -> ReasoningEffort | None:
        if self.thinking is None:
            return self.output_config.effort
        if self.thinking.type == "disabled":
            return "none"
        return self.output_config.effort or "medium"

    def _constraints(self) -> ReplyConstraints:
        tools = [tool.to_tool() for tool in self.tools if tool.type == "custom"]
        output_format = self.output_config.format.to_output_format("output_config.format")
        if output_format is None:
            output_format = self.output_format.to_output_format("output_format")
        choice = self.tool_choice
        parallel = not choice.disable_parallel_tool_use
        match choice.type:
            case "tool":
                return ReplyConstraints(
                    tools, "required", [choice.name], parallel=False, output_format=output_format
                )
            case "any":
                return ReplyConstraints(
                    tools, "required", parallel=parallel, output_format=output_format
                )
            case "auto" | "none":
                return ReplyConstraints(
                    tools, choice.type, parallel=parallel, output_format=output_format
                )


class MessagesBody(CountBody):
    max_tokens: Integer = Field(ge=1)
    stop: list[str] = Field([], alias="stop_sequences")
    stream: bool = False

    # These do not change the reply.
    metadata: object = None
    service_tier: object = None
    cache_control: object = None

    def to_request(self) -> GenerationRequest[Conversation]:
        conversation = self.to_conversation()
        return GenerationRequest(conversation, "messages", self.to_sampling(), self.max_tokens)
