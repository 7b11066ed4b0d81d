"""The inner request, to which every generating route decodes. It is immutable.

Its values are in range, but have not been checked against a model: `plan` does that. A field
whose name ends in `param` holds the dialect's name for a field, for errors to cite.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from gateway.prompt.prompt import Conversation
from gateway.reply.constraints import OutputFormat
from gateway.translation.documents.registry import Format


@dataclass(frozen=True)
class CompletionInput:
    """Texts or token ids to continue, with no chat template."""

    prompts: Sequence[str | Sequence[int]]
    suffix: str = ""
    echo: bool = False
    add_special_tokens: bool = True
    output_format: OutputFormat | None = None


@dataclass(frozen=True)
class TranslationInput:
    documents: Sequence[str | bytes]  # bytes for a binary format
    source: str  # a language, or "auto"
    target: str
    source_param: str
    target_param: str
    format: Format | None = None  # None leaves it to each document's content
    glossary: Mapping[str, str] = field(default_factory=dict)  # a term to keep maps to itself
    alternatives: int = 0  # at most so many other translations of each document
    max_characters: int | None = None  # of prose, which an archive shows only once it is read


Input = Conversation | CompletionInput | TranslationInput
InputT_co = TypeVar("InputT_co", bound=Input, covariant=True)


@dataclass(frozen=True)
class SamplingOptions:
    """None leaves a value to the model's defaults."""

    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    min_p: float | None = None
    repetition_penalty: float | None = None
    repeat_last_n: int | None = None
    frequency_penalty: float | None = None
    presence_penalty: float | None = None
    logit_bias: Mapping[str, float] = field(default_factory=dict)  # token ids, as JSON keys
    seed: int | None = None
    stops: Sequence[str] = ()
    stop_token_ids: Sequence[int] = ()
    ignore_eos: bool = False
    min_tokens: int = 0  # the reply does not end by itself before it has this many


@dataclass(frozen=True)
class GenerationRequest(Generic[InputT_co]):
    input: InputT_co
    input_param: str
    sampling: SamplingOptions = field(default_factory=SamplingOptions)
    max_tokens: int | None = None  # for each choice, or each sentence of a translation
    choices_per_prompt: int = 1
    num_beams: int = 1
    top_logprobs: int | None = None  # None for no logprobs; 0 for those of chosen tokens only
    reasoning_budget: int | None = None  # tokens, after which the reasoning is closed
    may_truncate: bool = False  # a conversation that is too long loses its oldest messages
    warnings: Sequence[str] = ()  # what decoding changed or left out
