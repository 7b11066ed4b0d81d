"""What chat and completions share: the fields that ask for choices, and the envelope round them."""

import secrets
import time
from collections.abc import Sequence

from pydantic import Field

from gateway.dialects.shared.sampling import SamplingFields
from gateway.dialects.shared.schema import Integer, JsonObject, Schema
from gateway.dialects.shared.template_date import template_date_field
from gateway.dialects.shared.warnings import warnings_field
from gateway.requests.plan import Plan
from gateway.requests.request import Input
from gateway.requests.usage import Usage

MAX_LOGPROBS = 20


class StreamOptions(Schema):
    include_usage: bool = False
    continuous_usage_stats: bool = False


class GenerationBody(SamplingFields):
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    n: Integer = Field(1, ge=1)


def whole_reply(
    plan: Plan[Input], id_prefix: str, object_type: str, choices: Sequence[JsonObject]
) -> JsonObject:
    return {
        **_header(plan.model.name, id_prefix, object_type),
        **_replay_fields(plan),
        "choices": choices,
        "usage": _encode_usage(plan.usage),
        **warnings_field(plan),
    }


class ChunkEnvelope:
    """The fields beside `choices` in each chunk of a stream, which may open before its plan."""

    def __init__(
        self, model_name: str, id_prefix: str, object_type: str, options: StreamOptions
    ) -> None:
        self._header = _header(model_name, id_prefix, object_type)
        self._options = options
        self._plan: Plan[Input] | None = None
        self._has_warned = False
        self._finished: set[object] = set()

    def start(self, plan: Plan[Input]) -> None:
        self._plan = plan
        self._header |= _replay_fields(plan)

    def unfinished_choice(self) -> int | None:
        """A choice that may still get a chunk."""
        count = len(self._plan.jobs) if self._plan else 1
        return next((index for index in range(count) if index not in self._finished), None)

    def chunk(self, choice: JsonObject) -> JsonObject:
        chunk = self._header.copy()
        if self._options.include_usage:
            chunk["usage"] = None
        if self._plan and self._options.continuous_usage_stats:
            chunk["usage"] = _encode_usage(self._plan.usage)
        if choice["finish_reason"]:
            self._finished.add(choice["index"])
        # Warnings can be long, so only the first chunk and each choice's last one have them.
        if self._plan and (choice["finish_reason"] or not self._has_warned):
            self._has_warned = True
            chunk |= warnings_field(self._plan)
        chunk["choices"] = [choice]
        return chunk

    def final_chunks(self) -> list[JsonObject]:
        assert self._plan
        if not self._options.include_usage:
            return []
        return [{**self._header, "choices": [], "usage": _encode_usage(self._plan.usage)}]


def _header(model_name: str, id_prefix: str, object_type: str) -> JsonObject:
    return {
        "id": id_prefix + secrets.token_hex(12),
        "object": object_type,
        "created": int(time.time()),
        "model": model_name,
    }


def _replay_fields(plan: Plan[Input]) -> JsonObject:
    fields: JsonObject = {"system_fingerprint": plan.model.fingerprint}
    if plan.replay_seed is not None:
        fields["seed"] = plan.replay_seed
    return fields | template_date_field(plan)


def _encode_usage(usage: Usage) -> JsonObject:
    return {
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.generated_tokens,
        "total_tokens": usage.total_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
    }
