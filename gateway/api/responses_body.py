"""The request of /v1/responses."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from gateway.api.body import Integer, Schema, only, validate
from gateway.api.chat_body import TEXT_ONLY, Effort, as_parts
from gateway.api.formats import Format, Function, ToolName
from gateway.api.generation import MOST_LOGPROBS, SamplingFields
from gateway.errors import RequestError, quoted
from gateway.prompt.prompt import Message, ToolCall
from gateway.reply.expectation import Expectation, Tool
from gateway.reply.formats import to_json

FREE_TEXT = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}
NAMESPACE_MARK = "::"


class Part(Schema):
    type: Annotated[
        str,
        only(
            "text", "input_text", "output_text", "reasoning_text", "summary_text", because=TEXT_ONLY
        ),
    ]
    text: str


Parts = Annotated[list[Part], BeforeValidator(as_parts)]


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

    def message(self, param: str) -> Message:
        text = "\n".join(part.text for part in self.content or self.output or self.summary)
        if self.type == "reasoning":
            return Message("assistant", "", reasoning=text)
        if self.type == "message":
            if self.role is None or self.content is None:
                raise RequestError(f"{param}: a message needs a role and content.", param)
            return Message("system" if self.role == "developer" else self.role, text)
        if self.type.endswith("_output"):
            return Message("tool", text, call_id=self.call_id)
        arguments = (
            self.arguments if self.type == "function_call" else to_json({"input": self.input})
        )
        name = NAMESPACE_MARK.join(filter(None, [self.namespace, self.name]))
        return Message("assistant", "", calls=[ToolCall(self.call_id, name, arguments)])


class CustomTool(Schema):
    """Its input is free text, so to the model it is a function of one string."""

    name: ToolName
    description: str = ""
    format: dict[str, Any] = {}

    def tool(self) -> Tool:
        syntax = self.format.get("definition")
        return Tool(
            self.name,
            self.description + (f"\nThe input's syntax:\n{syntax}" if syntax else ""),
            FREE_TEXT,
        )


class Namespace(Schema):
    name: ToolName
    tools: list[dict[str, Any]] = []


class TextOptions(Schema):
    format: Format = Format()


class ReasoningOptions(Schema):
    effort: Effort | None = None


def _as_items(value: Any) -> Any:
    return [{"role": "user", "content": value}] if isinstance(value, str) else value


class ResponsesBody(SamplingFields):
    input: Annotated[list[Item], BeforeValidator(_as_items)] = []
    instructions: str = ""
    previous_response_id: str | None = None
    max_output_tokens: Integer | None = Field(None, ge=1)
    stream: bool = False
    store: bool = True
    tools: list[dict[str, Any]] = []
    tool_choice: Any = "auto"
    parallel_tool_calls: bool = True
    text: TextOptions = TextOptions()
    reasoning: ReasoningOptions = ReasoningOptions()
    chat_template_kwargs: dict[str, Any] = {}
    metadata: dict[str, Any] = {}

    background: Annotated[Any, only(False, because="Background runs are not supported")] = False
    conversation: Annotated[Any, only(because="Use previous_response_id")] = None
    prompt: Annotated[Any, only(because="Stored prompts are not supported")] = None
    truncation: Annotated[Any, only("disabled", because="A prompt is never cut")] = "disabled"
    top_logprobs: Annotated[Any, only(0, because=f"Chat gives up to {MOST_LOGPROBS}")] = 0

    # These do not change the reply.
    include: Any = None
    client_metadata: Any = None
    prompt_cache_key: Any = None
    prompt_cache_retention: Any = None
    safety_identifier: Any = None
    service_tier: Any = None
    stream_options: Any = None

    def messages(self) -> list[Message]:
        return joined_turns([item.message(f"input[{i}]") for i, item in enumerate(self.input)])

    def expectation(self) -> Expectation:
        expected = Expectation(
            list(_tools(self.tools, "tools")),
            parallel=self.parallel_tool_calls,
            shape=self.text.format.shape("text.format"),
        )
        match self.tool_choice:
            case "none" | "auto" | "required" as calling:
                return replace(expected, calling=calling)
            case {"type": "function" | "custom", "name": str(name)}:
                return replace(expected, calling="required", only=[name], parallel=False)
            case {
                "type": "allowed_tools",
                "mode": "auto" | "required" as calling,
                "tools": list(tools),
            }:
                names = [
                    str(tool["name"]) for tool in tools if isinstance(tool, dict) and "name" in tool
                ]
                return replace(expected, calling=calling, only=names)
        raise RequestError(
            f"tool_choice: {quoted(self.tool_choice)} cannot be enforced.", "tool_choice"
        )


def _tools(declared: Sequence[dict[str, Any]], path: str) -> Iterator[Tool]:
    """Hosted tools, such as web search, are left out: the model can never call them."""
    for index, entry in enumerate(declared):
        param = f"{path}[{index}]"
        if entry.get("type") == "function":
            yield validate(Function, entry, param).tool()
        elif entry.get("type") == "custom":
            yield validate(CustomTool, entry, param).tool()
        elif entry.get("type") == "namespace":
            space = validate(Namespace, entry, param)
            for tool in _tools(space.tools, f"{param}.tools"):
                yield replace(tool, name=f"{space.name}{NAMESPACE_MARK}{tool.name}")


def joined_turns(messages: Sequence[Message]) -> list[Message]:
    """Reasoning, text and calls are separate items here, but one turn to a model."""
    turns: list[Message] = []
    for message in messages:
        last = turns[-1] if turns else None
        if (
            last
            and last.role == message.role == "assistant"
            and (message.calls or not (last.content or last.calls))
        ):
            content, calls = last.content + message.content, [*last.calls, *message.calls]
            turns[-1] = replace(
                last, content=content, calls=calls, reasoning=last.reasoning + message.reasoning
            )
        else:
            turns.append(message)
    return turns
