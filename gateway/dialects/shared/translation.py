"""The fields that both forms of /translate take."""

from typing import Annotated

from pydantic import Field

from gateway.dialects.shared.sampling import SamplingFields
from gateway.dialects.shared.schema import Integer, refused
from gateway.settings import Temperature


class TranslationFields(SamplingFields):
    temperature: Temperature = 0.0
    max_tokens: Integer | None = Field(None, ge=1)  # for each sentence
    n: Annotated[object, refused("A text gets one translation", unless=[1])] = 1
