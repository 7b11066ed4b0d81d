"""The fields by which clients ask for long texts to be cut, for embeddings and for reranking."""

from collections.abc import Sequence
from typing import Annotated, ClassVar, Literal

from pydantic import AliasChoices, BeforeValidator, Field

from gateway.dialects.shared.schema import Integer, Schema
from gateway.errors import RequestError, listed
from gateway.requests.embedding_inputs import Side, Truncation
from gateway.text import is_long

SIDES: dict[object, Side] = {"start": "start", "left": "start", "end": "end", "right": "end"}


def _lower(value: object) -> object:
    return value.lower() if isinstance(value, str) and not is_long(value) else value


def _as_word(value: object) -> object:
    return str(value).lower() if isinstance(value, bool) else _lower(value)


class TruncationFields(Schema):
    token_limits: ClassVar[Sequence[str]] = ("truncate_prompt_tokens",)  # the fields that give one

    # Cohere and NVIDIA name the side that is cut off, in capitals; Voyage says `truncation`.
    truncate: Annotated[
        Literal["true", "false", "none", "start", "end", "left", "right"] | None,
        BeforeValidator(_as_word, json_schema_input_type=bool | str),
        Field(validation_alias=AliasChoices("truncate", "truncation")),
    ] = None
    truncation_direction: Annotated[
        Literal["left", "right"] | None,
        BeforeValidator(_lower),
        Field(validation_alias=AliasChoices("truncation_direction", "truncation_side")),
    ] = None
    truncate_prompt_tokens: Integer | None = Field(None, ge=-1)  # vLLM's; -1 to fit

    def requested_truncation(self, *, by_default: bool = False) -> Truncation | None:
        max_tokens = self.truncate_prompt_tokens
        if max_tokens == 0:
            message = "truncate_prompt_tokens: give a number of tokens, or -1 for all that fit."
            raise RequestError(message, "truncate_prompt_tokens")
        if self.truncate in ("false", "none"):
            if max_tokens:
                message = "truncate forbids what truncate_prompt_tokens asks for. Leave one out."
                raise RequestError(message, "truncate")
            return None
        if not (self.truncate or max_tokens or by_default):
            return None
        words = self.truncate, self.truncation_direction
        sides = {SIDES[word] for word in words if word in SIDES}
        if len(sides) > 1:
            message = "truncate and truncation_direction name different sides. Leave one out."
            raise RequestError(message, "truncate")
        return Truncation(sides.pop() if sides else "end", None if max_tokens == -1 else max_tokens)

    def truncation_warnings(self, param: str, truncated: Sequence[int], context: int) -> list[str]:
        if not truncated:
            return []
        places = listed([f"{param}[{index}]" for index in truncated])
        limits = [f"This model takes {context} tokens"]
        for name in self.token_limits:
            if 0 < (limit := getattr(self, name) or 0) < context:
                limits.append(f"{name} allows {limit}")
        return [f"Only a part was read of: {places}. {', and '.join(limits)}."]
