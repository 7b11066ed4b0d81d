"""The request of /v1/chat/completions."""

from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, BeforeValidator, Field

from gateway.api.body import Integer, Schema, only, validate
from gateway.api.formats import Function, ShapeFields
from gateway.api.generation import MOST_LOGPROBS, GenerationBody
from gateway.errors import RequestError, quoted
from gateway.prompt.prompt import Conversation, Message, ToolCall
from gateway.reply.expectation import Expectation

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]

OLD_FUNCTIONS = "This older form is not supported; use tools"
TEXT_ONLY = "Only text is supported"


class TextPart(Schema):
    type: Annotated[str, only("text", because=TEXT_ONLY)]
    text: str


def as_parts(content: Any) -> Any:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


Content = Annotated[list[TextPart], BeforeValidator(as_parts)]


def text_of(content: Content) -> str:
    return "\n".join(part.text for part in content)


class CalledFunction(Schema):
    name: str
    arguments: str = ""


class MessageCall(Schema):
    id: str = ""
    function: CalledFunction


class ChatMessage(Schema):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Content = []
    name: str | None = None
    tool_calls: list[MessageCall] = []
    tool_call_id: str | None = None
    reasoning_content: str = Field(
        "", validation_alias=AliasChoices("reasoning_content", "reasoning")
    )
    function_call: Annotated[Any, only({}, because=OLD_FUNCTIONS)] = None
    audio: Annotated[Any, only({}, because=TEXT_ONLY)] = None

    def message(self, param: str) -> Message:
        if "content" not in self.model_fields_set and self.role != "assistant":
            raise RequestError(f"{param}.content: Field required.", f"{param}.content")
        if self.tool_calls and self.role != "assistant":
            raise RequestError(
                f"{param}: only the assistant can call a tool.", f"{param}.tool_calls"
            )
        role = "system" if self.role == "developer" else self.role
        calls = [ToolCall(c.id, c.function.name, c.function.arguments) for c in self.tool_calls]
        return Message(
            role, text_of(self.content), self.name, calls, self.tool_call_id, self.reasoning_content
        )


class ChatTool(Schema):
    type: Literal["function"] = "function"
    function: Function


class ConversationFields(ShapeFields):
    messages: list[ChatMessage] = Field(min_length=1)
    reasoning_effort: Effort | None = None
    chat_template_kwargs: dict[str, Any] = {}
    add_generation_prompt: bool | None = None
    continue_final_message: bool | None = None
    tools: list[ChatTool] = []
    tool_choice: Any = "auto"
    parallel_tool_calls: bool = True

    def conversation(self) -> Conversation:
        messages = [message.message(f"messages[{i}]") for i, message in enumerate(self.messages)]
        return Conversation(
            messages,
            self._ending(),
            self.reasoning_effort,
            self.chat_template_kwargs,
            self._expectation(),
        )

    def _expectation(self) -> Expectation:
        tools = [tool.function.tool() for tool in self.tools]
        expected = Expectation(tools, parallel=self.parallel_tool_calls, shape=self.shape())
        match self.tool_choice:
            case "none" | "auto" | "required" as calling:
                return replace(expected, calling=calling)
            case {"function": {"name": str(name)}}:
                return replace(expected, calling="required", only=[name], parallel=False)
            case {
                "allowed_tools": {"mode": "auto" | "required" as calling, "tools": list(allowed)}
            }:
                names = [validate(ChatTool, tool, "tool_choice").function.name for tool in allowed]
                return replace(expected, calling=calling, only=names)
        raise RequestError(
            f"tool_choice: {quoted(self.tool_choice)} cannot be enforced.", "tool_choice"
        )

    def _ending(self) -> Literal["reply", "continue", "none"]:
        continues = self.continue_final_message
        if continues and self.add_generation_prompt:
            raise RequestError(
                "continue_final_message and add_generation_prompt cannot both be true.",
                "continue_final_message",
            )
        if continues is None:
            continues = self.messages[-1].role == "assistant" and self.add_generation_prompt is None
        if continues:
            return "continue"
        return "none" if self.add_generation_prompt is False else "reply"


class ChatBody(GenerationBody, ConversationFields):
    max_tokens: Integer | None = Field(None, ge=1)
    max_completion_tokens: Integer | None = Field(None, ge=1)
    logprobs: bool = False
    top_logprobs: Integer = Field(0, ge=0, le=MOST_LOGPROBS)

    functions: Annotated[Any, only([], because=OLD_FUNCTIONS)] = None
    function_call: Annotated[Any, only("none", "auto", because=OLD_FUNCTIONS)] = None
    modalities: Annotated[Any, only([], ["text"], because=TEXT_ONLY)] = None
    audio: Annotated[Any, only({}, because=TEXT_ONLY)] = None
    web_search_options: Annotated[Any, only(because="Web search is not supported")] = None

    # These do not change the reply.
    metadata: Any = None
    store: Any = None
    service_tier: Any = None
    verbosity: Any = None
    prediction: Any = None
    safety_identifier: Any = None
    prompt_cache_key: Any = None
    prompt_cache_retention: Any = None
    prompt_cache_options: Any = None

    def token_limit(self) -> int | None:
        return min(filter(None, (self.max_tokens, self.max_completion_tokens)), default=None)

    def alternatives(self) -> int | None:
        if self.top_logprobs and not self.logprobs:
            raise RequestError("top_logprobs needs logprobs to be true.", "top_logprobs")
        return self.top_logprobs if self.logprobs else None
