"""The bodies of /api/chat and /api/generate, and the requests that they decode to."""

import re
from abc import abstractmethod
from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field, PlainValidator

from gateway.dialects.ollama.keep_alive import KeepAlive
from gateway.dialects.ollama.messages import OllamaMessage, pictures, to_messages
from gateway.dialects.ollama.options import OllamaOptions
from gateway.dialects.ollama.tools import OllamaTool, plain_name
from gateway.dialects.ollama.turns import context_warnings, decode_turns
from gateway.dialects.shared.content import message_of
from gateway.dialects.shared.formats import ReasoningEffort
from gateway.dialects.shared.schema import Integer, JsonObject, Schema, refused
from gateway.dialects.shared.template_date import TemplateDate
from gateway.dialects.shared.warnings import unknown_names
from gateway.errors import RequestError
from gateway.prompt.prompt import Conversation, Message, awaits_more_text
from gateway.reply.constraints import OutputFormat, ReplyConstraints, Tool
from gateway.requests.request import CompletionInput, GenerationRequest, Input

MAX_LOGPROBS = 20
NO_PICTURES = "Pictures cannot be generated"
PROMPT_ONLY_TEMPLATE = re.compile(r"\{\{-?\s*\.Prompt\s*-?\}\}")


def _to_schema(value: object) -> JsonObject | None:
    if isinstance(value, dict):
        return value
    if value == "json":
        return {"type": "object"}
    if value == "":
        return None
    raise ValueError('Input should be "json" or a JSON schema')


def _to_effort(value: object) -> ReasoningEffort:
    match value:
        case True:
            return "medium"
        case False:
            return "none"
        case "none" | "minimal" | "low" | "medium" | "high" | "xhigh" | "max":
            return value
    raise ValueError('Input should be true, false, "low", "medium", "high" or "max"')


FormatSchema = Annotated[
    JsonObject | None, PlainValidator(_to_schema, Literal["", "json"] | JsonObject)
]
Think = Annotated[ReasoningEffort, PlainValidator(_to_effort, bool | ReasoningEffort)]


class OllamaBody(Schema):
    model: str = ""
    keep_alive: KeepAlive | None = None


class OllamaReplyBody(OllamaBody):
    options: OllamaOptions = OllamaOptions()
    stream: bool = True
    format: FormatSchema = None
    think: Think | None = None
    logprobs: bool = False
    top_logprobs: Integer = Field(0, ge=0, le=MAX_LOGPROBS)
    truncate: bool = True
    shift: bool = False
    template_date: TemplateDate | None = None
    render_only: Annotated[
        object, refused("Use /tokenize and /detokenize to see a prompt", unless=[False])
    ] = Field(None, alias="_debug_render_only")

    @property
    @abstractmethod
    def is_empty(self) -> bool:
        """Then it asks only for the model to be loaded, or unloaded."""

    @abstractmethod
    def to_request(self, *, for_base_model: bool) -> GenerationRequest[Input]: ...

    def tool_names(self) -> dict[str, str]:
        """The client's name for each tool, by the name that the model knows."""
        return {}

    def unknown_name_warnings(self) -> list[str]:
        return [*unknown_names("fields", self), *unknown_names("options", self.options)]

    def _conversation(self, messages: Sequence[Message], tools: Sequence[Tool]) -> Conversation:
        return Conversation(
            messages=messages,
            ending="continue" if awaits_more_text(messages[-1]) else "reply",
            reasoning_effort=self.think,
            constraints=ReplyConstraints(tools, output_format=self._output_format()),
            template_date=self.template_date,
        )

    def _output_format(self) -> OutputFormat | None:
        if self.format is None:
            return None
        return OutputFormat("json", self.format, "format")

    def _request(
        self, given: Input, param: str, warnings: Sequence[str] = ()
    ) -> GenerationRequest[Input]:
        if self.top_logprobs and not self.logprobs:
            raise RequestError("top_logprobs needs logprobs to be true.", "top_logprobs")
        return GenerationRequest(
            input=given,
            input_param=param,
            sampling=self.options.to_sampling(),
            max_tokens=self.options.max_tokens,
            top_logprobs=self.top_logprobs if self.logprobs else None,
            may_truncate=self.truncate,
            warnings=[*self.unknown_name_warnings(), *warnings],
        )


class OllamaChatBody(OllamaReplyBody):
    messages: list[OllamaMessage] = []
    tools: list[OllamaTool] = []

    @property
    def is_empty(self) -> bool:
        return not self.messages

    def tool_names(self) -> dict[str, str]:
        return {plain_name(tool.function.name): tool.function.name for tool in self.tools}

    def to_request(self, *, for_base_model: bool) -> GenerationRequest[Input]:
        tools = [tool.to_tool() for tool in self.tools]
        return self._request(self._conversation(to_messages(self.messages), tools), "messages")


class OllamaGenerateBody(OllamaReplyBody):
    prompt: str = ""
    suffix: str = ""
    system: str = ""
    template: str = ""
    context: list[Integer] = []
    raw: bool = False
    images: list[str] = []

    width: Annotated[object, refused(NO_PICTURES, unless=[0])] = None
    height: Annotated[object, refused(NO_PICTURES, unless=[0])] = None
    steps: Annotated[object, refused(NO_PICTURES, unless=[0])] = None

    @property
    def is_empty(self) -> bool:
        return not (self.prompt or self.suffix or any(self.images))

    def to_request(self, *, for_base_model: bool) -> GenerationRequest[Input]:
        question = message_of("user", [self.prompt, *pictures(self.images, "images")])
        is_conversation = bool(self.system or self.context or question.attachments)
        if self.raw or self.suffix or self.template or (for_base_model and not is_conversation):
            return self._request(self._completion(), "prompt")

        earlier = decode_turns(self.context)
        if self.system:
            turns = [message for message in earlier if message.role != "system"]
            earlier = [Message("system", self.system), *turns]
        conversation = self._conversation([*earlier, question], tools=())
        return self._request(conversation, "prompt", context_warnings(earlier))

    def _completion(self) -> CompletionInput:
        if self.template and not PROMPT_ONLY_TEMPLATE.fullmatch(self.template):
            raise RequestError(
                "template: the only Go template that is supported is {{ .Prompt }}. Write the "
                "whole prompt and set raw to true, or serve the model with --chat-template.",
                "template",
            )
        if picture := next(pictures(self.images, "images"), None):
            problem = "a picture cannot be used with raw, suffix or template. Leave those out."
            raise RequestError(f"{picture.param}: {problem}", picture.param)
        for name, value in (("system", self.system), ("context", self.context)):
            if value:
                raise RequestError(f"{name} cannot be used with raw, suffix or template.", name)
        return CompletionInput([self.prompt], self.suffix, output_format=self._output_format())
