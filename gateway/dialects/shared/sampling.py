"""The fields that every generating route takes."""

from typing import Annotated

from pydantic import AliasChoices, Field

from gateway.dialects.shared.foreign_fields import ForeignFields
from gateway.dialects.shared.schema import Integer, Strings
from gateway.requests.request import SamplingOptions
from gateway.settings import RepetitionPenalty, Share, Temperature

Penalty = Annotated[float, Field(ge=-2, le=2)]


def lowest_limit(*limits: int | None) -> int | None:
    return min((limit for limit in limits if limit is not None and limit >= 0), default=None)


class SamplingFields(ForeignFields):
    model: str | None = None
    seed: Integer | None = Field(
        None, ge=-(2**63), lt=2**64, validation_alias=AliasChoices("seed", "random_seed")
    )
    stop: Strings = []
    stop_token_ids: list[Integer] = []
    ignore_eos: bool = False
    min_tokens: Integer = Field(
        0, ge=0, validation_alias=AliasChoices("min_tokens", "min_new_tokens")
    )

    temperature: Temperature | None = None
    top_p: Share | None = None
    top_k: Integer | None = Field(None, ge=-1)
    min_p: Share | None = None
    repetition_penalty: RepetitionPenalty | None = Field(
        None, validation_alias=AliasChoices("repetition_penalty", "repeat_penalty")
    )
    repeat_last_n: Integer | None = Field(
        None, ge=-1, validation_alias=AliasChoices("repeat_last_n", "repetition_context_size")
    )
    frequency_penalty: Penalty | None = None
    presence_penalty: Penalty | None = None
    logit_bias: dict[str, Annotated[float, Field(ge=-100, le=100)]] = {}

    user: object = None  # does not change the reply

    def to_sampling(self) -> SamplingOptions:
        return SamplingOptions(
            temperature=self.temperature,
            top_p=self.top_p,
            top_k=self.top_k,
            min_p=self.min_p,
            repetition_penalty=self.repetition_penalty,
            repeat_last_n=self.repeat_last_n,
            frequency_penalty=self.frequency_penalty,
            presence_penalty=self.presence_penalty,
            logit_bias=self.logit_bias,
            seed=self.seed,
            stops=self.stop,
            stop_token_ids=self.stop_token_ids,
            ignore_eos=self.ignore_eos,
            min_tokens=self.min_tokens,
        )
