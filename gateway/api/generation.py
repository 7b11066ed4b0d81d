"""The fields that all generating routes share, and the jobs that they describe."""

import secrets
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Annotated, Any

from pydantic import AliasChoices, Field, PrivateAttr

from gateway.api.body import Integer, Schema, Strings
from gateway.api.limits import LONGEST_STOP
from gateway.catalog.model import Model, overridden
from gateway.engine.job import Job, Sampling
from gateway.errors import RequestError, quoted
from gateway.prompt.prompt import Prompt
from gateway.settings import RepetitionPenalty, Share, Temperature

MOST_LOGPROBS = 20

Penalty = Annotated[float, Field(ge=-2, le=2)]


class StreamOptions(Schema):
    include_usage: bool = False
    continuous_usage_stats: bool = False


class SamplingFields(Schema):
    model: str | None = None
    seed: Integer | None = Field(None, ge=-(2**63), lt=2**64)
    stop: Strings = []
    ignore_eos: bool = False

    temperature: Temperature | None = None
    top_p: Share | None = None
    top_k: Integer | None = Field(None, ge=-1)
    min_p: Share | None = None
    repetition_penalty: RepetitionPenalty | None = Field(
        None, validation_alias=AliasChoices("repetition_penalty", "repeat_penalty")
    )
    repeat_last_n: Integer | None = Field(None, ge=-1)
    frequency_penalty: Penalty | None = None
    presence_penalty: Penalty | None = None
    logit_bias: dict[str, Annotated[float, Field(ge=-100, le=100)]] = {}

    user: Any = None
    _drawn_seed: int = PrivateAttr(default_factory=lambda: secrets.randbits(53))  # JSON holds 53

    def job(
        self, model: Model, prompt: Prompt, param: str, max_tokens: int | None, **options: Any
    ) -> Job:
        """`param` names the field that the prompt came from."""
        check_ids(model, prompt.ids, param)
        room = _room_for_reply(model, prompt, param, needed=max_tokens != 0)
        vocabulary = model.vocabulary
        stops = [stop for stop in (*self.stop, *options.pop("stops", ())) if stop]
        if any(len(stop) > LONGEST_STOP for stop in stops):
            raise RequestError(f"stop: a stop string may have {LONGEST_STOP} characters.", "stop")
        # Special tokens leave no text in a reply, so as stops they are matched by id.
        stop_ids = {
            vocabulary.special_ids[stop] for stop in stops if stop in vocabulary.special_ids
        }
        return Job(
            backend=model.backend,
            vocabulary=vocabulary,
            prompt=prompt.ids,
            max_tokens=room if max_tokens is None else min(max_tokens, room),
            sampling=self._sampling(model),
            seed=self._drawn_seed if self.seed is None else self.seed,
            exact=model.exact or self.seed is not None,
            end_ids=frozenset(stop_ids if self.ignore_eos else stop_ids | vocabulary.end_ids),
            stops=stops,
            drafts=model.drafts,
            draft_model=model.draft_model,
            starts_text=prompt.starts_text or model.backend.info.encoder_decoder,
            reply_start=prompt.reply_start,
            cue_length=prompt.cue_length,
            **options,
        )

    def constrained(self, job: Job, grammar: Any) -> Job:
        if grammar and self.ignore_eos:
            raise RequestError("ignore_eos cannot be used with tools or a format.", "ignore_eos")
        return replace(job, grammar=grammar)

    def _sampling(self, model: Model) -> Sampling:
        given = {field.name: getattr(self, field.name) for field in fields(Sampling)}
        return overridden(model.sampling, given | {"logit_bias": self._bias(model)})

    def _bias(self, model: Model) -> dict[int, float]:
        for key in self.logit_bias:
            if not (key.isascii() and key.isdigit() and len(key) < 20):
                raise RequestError(f"logit_bias: {quoted(key)} is not a token id.", "logit_bias")
        bias = {int(key): value for key, value in self.logit_bias.items()}
        check_ids(model, list(bias), "logit_bias")
        return bias


class GenerationBody(SamplingFields):
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    n: Integer = Field(1, ge=1)

    def choices_of(self, job: Job) -> list[Job]:
        return [replace(job, choice=choice) for choice in range(self.n)]


def check_ids(model: Model, ids: Sequence[int], param: str) -> None:
    size = model.backend.info.vocabulary
    for token in (min(ids), max(ids)) if ids else ():
        if not 0 <= token < size:
            raise RequestError(
                f"{param}: the token id {quoted(token)} is outside this model's vocabulary "
                f"(0 to {size - 1}).",
                param,
            )


def _room_for_reply(model: Model, prompt: Prompt, param: str, *, needed: bool) -> int:
    if not prompt.ids:
        raise RequestError(f"{param}: there is no text to start from.", param)
    room = model.context - len(prompt.ids)
    if model.backend.info.encoder_decoder and room >= 0:
        return model.context - len(prompt.reply_start) - 2  # the decoder's own start tokens
    if room < needed:
        raise RequestError(
            f"This model's maximum context length is {model.context} tokens, and the prompt has "
            f"{len(prompt.ids)} tokens, which leaves no room for a reply. Shorten it.",
            param,
            code="context_length_exceeded",
        )
    return room
