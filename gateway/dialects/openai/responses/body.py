"""The bodies of a response and of a count of its tokens."""

from typing import Annotated, Literal

from pydantic import AliasChoices, BeforeValidator, Field

from gateway.dialects.openai.choices import MAX_LOGPROBS
from gateway.dialects.openai.responses.history import TextOptions
from gateway.dialects.shared.formats import OutputFormatFields
from gateway.dialects.shared.reasoning_fields import ReasoningFields, ReasoningOptions
from gateway.dialects.shared.sampling import SamplingFields
from gateway.dialects.shared.schema import Integer, JsonObject, refused
from gateway.dialects.shared.template_date import TemplateDate

NO_BACKGROUND = "Background runs are not supported"


def _string_as_items(value: object) -> object:
    if isinstance(value, str):
        return [{"role": "user", "content": value}]
    return value


Items = Annotated[list[JsonObject], BeforeValidator(_string_as_items, list[JsonObject] | str)]


class SummarisedReasoning(ReasoningOptions):
    summary: str = "auto"


class ResponseFields(ReasoningFields, SamplingFields, OutputFormatFields):
    input: Items = []
    instructions: str = ""
    previous_response_id: str | None = None
    truncation: Literal["auto", "disabled"] = "disabled"
    max_output_tokens: Integer | None = Field(
        None,
        ge=1,
        validation_alias=AliasChoices("max_output_tokens", "max_completion_tokens", "max_tokens"),
    )
    store: bool = True
    tools: list[JsonObject] = []
    tool_choice: object = "auto"
    parallel_tool_calls: bool = True
    max_tool_calls: Integer | None = Field(None, ge=1)
    text: TextOptions = TextOptions()
    reasoning: SummarisedReasoning = SummarisedReasoning()
    chat_template_kwargs: JsonObject = {}
    template_date: TemplateDate | None = None
    include: list[str] = []
    top_logprobs: Integer = Field(0, ge=0, le=MAX_LOGPROBS)
    context_management: list[JsonObject] = []

    background: Annotated[object, refused(NO_BACKGROUND, unless=[False])] = False
    conversation: Annotated[object, refused("Use previous_response_id")] = None
    prompt: Annotated[object, refused("Stored prompts are not supported")] = None
    n: Annotated[object, refused("Use /v1/chat/completions", unless=[1])] = None
    moderation: Annotated[object, refused("Moderation is not supported")] = None

    # These do not change the reply.
    metadata: JsonObject = {}
    client_metadata: object = None
    prompt_cache_key: object = None
    prompt_cache_options: object = None
    prompt_cache_retention: object = None
    safety_identifier: object = None
    service_tier: object = None

    @property
    def wants_logprobs(self) -> bool:
        return self.top_logprobs > 0 or "message.output_text.logprobs" in self.include


class ResponsesBody(ResponseFields):
    stream: bool = False
    stream_options: object = None  # does not change the reply
