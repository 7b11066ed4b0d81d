"""The body of a completion, and the request that it decodes to."""

from typing import Annotated, TypeGuard

from pydantic import Field, PlainValidator

from gateway.dialects.openai.choices import MAX_LOGPROBS, GenerationBody
from gateway.dialects.shared.foreign_fields import N_PREDICT
from gateway.dialects.shared.formats import OutputFormatFields
from gateway.dialects.shared.schema import Integer
from gateway.requests.request import CompletionInput, GenerationRequest

TextOrIds = str | list[int]


def _is_prompt(value: object) -> TypeGuard[TextOrIds]:
    if isinstance(value, list):
        return all(type(item) is int for item in value)  # `isinstance` would let `true` pass
    return isinstance(value, str)


def _as_batch(value: object) -> list[TextOrIds]:
    if _is_prompt(value):
        return [value]
    if isinstance(value, list) and all(map(_is_prompt, value)):
        return value
    raise ValueError("Input should be a string, a list of token ids, or a list of either")


class CompletionBody(GenerationBody, OutputFormatFields):
    prompt: Annotated[list[TextOrIds], PlainValidator(_as_batch, TextOrIds | list[TextOrIds])]
    max_tokens: Integer | None = Field(16, ge=0)
    n_predict: Integer | None = Field(None, ge=-1, validation_alias=N_PREDICT)
    echo: bool = False
    logprobs: Integer | None = Field(None, ge=0, le=MAX_LOGPROBS)
    suffix: str = ""
    best_of: Integer = Field(1, ge=1)
    add_special_tokens: bool = True

    def to_request(self) -> GenerationRequest[CompletionInput]:
        completion = CompletionInput(
            prompts=self.prompt,
            suffix=self.suffix,
            echo=self.echo,
            add_special_tokens=self.add_special_tokens,
            output_format=self.to_output_format(),
        )
        return GenerationRequest(
            input=completion,
            input_param="prompt",
            sampling=self.to_sampling(),
            max_tokens=self._reply_limit(),
            choices_per_prompt=self.n,
            top_logprobs=self.logprobs,
        )

    def _reply_limit(self) -> int | None:
        limits = []
        if self.max_tokens is not None and "max_tokens" in self.model_fields_set:
            limits.append(self.max_tokens)
        if self.n_predict is not None and self.n_predict >= 0:
            limits.append(self.n_predict)
        if limits or self.n_predict == -1 or self.max_tokens is None:
            return min(limits, default=None)
        return max(self.max_tokens, self.min_tokens)  # a default must not cause a refusal


class BareCompletionBody(CompletionBody):
    max_tokens: Integer | None = Field(None, ge=0)
