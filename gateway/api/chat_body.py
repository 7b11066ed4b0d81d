"""The request of /v1/chat/completions."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from gateway.api.body import Integer, Schema, only
from gateway.api.generation import MOST_LOGPROBS, GenerationBody
from gateway.errors import RequestError
from gateway.prompt.prompt import Conversation, Message

NO_TOOLS = "Tool calling is not supported"
TEXT_ONLY = "Only text is supported"


class TextPart(Schema):
    type: Annotated[str, only("text", because=TEXT_ONLY)]
    text: str


def as_parts(content: Any) -> Any:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


Content = Annotated[list[TextPart], BeforeValidator(as_parts)]


def text_of(content: Content) -> str:
    return "\n".join(part.text for part in content)


class ChatMessage(Schema):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Content
    name: str | None = None
    tool_calls: Annotated[Any, only([], because=NO_TOOLS)] = None
    function_call: Annotated[Any, only({}, because=NO_TOOLS)] = None
    audio: Annotated[Any, only({}, because=TEXT_ONLY)] = None

    def message(self) -> Message:
        role = "system" if self.role == "developer" else self.role
        return Message(role, text_of(self.content), self.name)


class ConversationFields(Schema):
    messages: list[ChatMessage] = Field(min_length=1)
    reasoning_effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = (
        None
    )
    chat_template_kwargs: dict[str, Any] = {}
    add_generation_prompt: bool | None = None
    continue_final_message: bool | None = None
    tools: Annotated[Any, only([], because=NO_TOOLS)] = None

    def conversation(self) -> Conversation:
        messages = [message.message() for message in self.messages]
        return Conversation(
            messages, self._ending(), self.reasoning_effort, self.chat_template_kwargs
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

    tool_choice: Annotated[Any, only("none", "auto", because=NO_TOOLS)] = None
    parallel_tool_calls: bool = True
    functions: Annotated[Any, only([], because=NO_TOOLS)] = None
    function_call: Annotated[Any, only("none", "auto", because=NO_TOOLS)] = None
    response_format: Annotated[Any, only({}, {"type": "text"}, because=TEXT_ONLY)] = None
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
