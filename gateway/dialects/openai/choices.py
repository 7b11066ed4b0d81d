"""What chat and completions share: the fields that ask for choices, and the envelope round them."""

import secrets
import time
from collections.abc import Sequence

from pydantic import Field

from gateway.dialects.shared.sampling import SamplingFields
from gateway.dialects.shared.schema import Integer, JsonObject, Schema
from gateway.requests.plan import Plan
from gateway.requests.request import Input

MAX_LOGPROBS = 20
LOST_CHARACTER = (
    "A character of the prompt or the reply is not in the model's vocabulary, and is lost."
)


class StreamOptions(Schema):
    include_usage: bool = False
    continuous_usage_stats: bool = False


class GenerationBody(SamplingFields):
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    n: Integer = Field(1, ge=1)


class ChoicesEnvelope:
    """The fields beside `choices`, in a whole reply or in each chunk of a stream."""

    def __init__(self, plan: Plan[Input], id_prefix: str, object_type: str) -> None:
        self._usage = plan.usage
        self._header: JsonObject = {
            "id": id_prefix + secrets.token_hex(12),
            "created": int(time.time()),
            "model": plan.model.name,
            "system_fingerprint": plan.model.fingerprint,
        }
        if plan.replay_seed is not None:
            self._header["seed"] = plan.replay_seed
        self._header["object"] = object_type

    def whole(self, choices: Sequence[JsonObject]) -> JsonObject:
        reply = {**self._header, "choices": choices, "usage": self._encode_usage()}
        if self._usage.has_unknown_token:
            reply["warnings"] = [LOST_CHARACTER]
        return reply

    def chunk(self, choice: JsonObject, options: StreamOptions) -> JsonObject:
        chunk = self._header.copy()
        if options.continuous_usage_stats:
            chunk["usage"] = self._encode_usage()
        elif options.include_usage:
            chunk["usage"] = None
        if self._usage.has_unknown_token:
            chunk["warnings"] = [LOST_CHARACTER]
        chunk["choices"] = [choice]
        return chunk

    def final_chunks(self, options: StreamOptions) -> list[JsonObject]:
        if not options.include_usage:
            return []
        return [{**self._header, "choices": [], "usage": self._encode_usage()}]

    def _encode_usage(self) -> JsonObject:
        return {
            "prompt_tokens": self._usage.prompt_tokens,
            "completion_tokens": self._usage.generated_tokens,
            "total_tokens": self._usage.total_tokens,
            "prompt_tokens_details": {"cached_tokens": self._usage.cached_tokens},
        }
