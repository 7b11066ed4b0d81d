"""The one place where the engine's jobs are built.

Stops and sampling settings are checked and built once, and all jobs of a request share them.
The choices of one prompt share its list of ids, by which the scheduler knows them.
"""

import secrets
from collections.abc import Sequence
from dataclasses import fields, replace
from functools import cached_property
from typing import TYPE_CHECKING

from backends.token_bias import TokenBias
from gateway.cancellation import CheckWanted
from gateway.catalog.model import Model, overridden
from gateway.engine.job import Job, ReasoningBudget, Sampling
from gateway.errors import RequestError, quoted
from gateway.prompt.prompt import Conversation, Prompt
from gateway.requests.beam_checks import check_beams, not_with_beams
from gateway.requests.prompt_checks import check_min_tokens, check_token_ids, reply_limit
from gateway.requests.reasoning_budget import reasoning_budget
from gateway.requests.request import CompletionInput, GenerationRequest, Input, SamplingOptions

if TYPE_CHECKING:
    from llguidance import LLMatcher

LONGEST_STOP = 1000  # characters
LONGEST_TOKEN_ID = 19  # digits
SEED_BITS = 53  # a JSON number holds no more, and the client may send the seed back


class JobBuilder:
    """What the jobs share is built with the first, so a fault in its prompt is reported first."""

    def __init__(
        self,
        request: GenerationRequest[Input],
        model: Model,
        tenant: str,
        check_wanted: CheckWanted,
    ) -> None:
        check_beams(request, model)
        self.check_wanted = check_wanted
        self._request = request
        self._options = _with_modelfile(request, model)
        self._model = model
        self._tenant = tenant
        self.warnings = list(request.warnings)  # planning adds what it changes or leaves out
        self.template_date: str | None = None

    def job(
        self,
        prompt: Prompt,
        max_tokens: int | None,
        *,
        scores_prompt: bool = False,
        visible_special_ids: frozenset[int] = frozenset(),
    ) -> Job:
        self.check_wanted()
        model = self._model
        if scores_prompt and self._request.num_beams > 1:
            raise not_with_beams("echo")
        check_token_ids(model, prompt.ids, self._request.input_param)
        self.warnings += prompt.warnings
        self.template_date = prompt.template_date
        return Job(
            backend=model.backend,
            vocabulary=model.vocabulary,
            prompt=prompt.ids,
            pictures=prompt.pictures,
            max_tokens=self._reply_limit(prompt, max_tokens),
            min_tokens=self._options.min_tokens,
            reasoning_budget=self._reasoning_budget(prompt),
            stops=self._stops,
            end_ids=self._end_ids,
            sampling=self._sampling,
            seed=self._seed,
            num_beams=self._request.num_beams,
            exact=model.exact or self._options.seed is not None,
            logprobs=self._request.top_logprobs,
            scores_prompt=scores_prompt,
            strip_leading_space=prompt.strip_leading_space or model.info.encoder_decoder,
            generation_prompt_length=prompt.generation_prompt_length,
            system_length=prompt.system_length,
            reply_start=prompt.reply_start,
            visible_special_ids=visible_special_ids,
            drafts=model.drafts,
            draft_model=model.draft_model or model.mtp_head,
            disk_key=model.disk_key,
            tenant=self._tenant,
        )

    def choices(self, job: Job, grammar: "LLMatcher | None") -> list[Job]:
        """A copy of the job for each choice, held to the grammar."""
        if grammar and self._options.ignore_eos:
            raise RequestError("ignore_eos cannot be used with tools or a format.", "ignore_eos")
        if grammar and job.num_beams > 1:
            raise not_with_beams("response_format")
        count = self._request.choices_per_prompt
        return [replace(job, choice_index=choice, grammar=grammar) for choice in range(count)]

    def _reply_limit(self, prompt: Prompt, max_tokens: int | None) -> int:
        min_tokens = self._options.min_tokens
        if max_tokens is None and self._model.max_tokens:
            max_tokens = max(self._model.max_tokens, min_tokens)
        limit = reply_limit(self._model, prompt, max_tokens, self._request.input_param)
        check_min_tokens(min_tokens, limit)
        return limit

    def _reasoning_budget(self, prompt: Prompt) -> ReasoningBudget | None:
        tokens = self._request.reasoning_budget
        given = self._request.input
        if tokens is None or not isinstance(given, Conversation):
            return None
        return reasoning_budget(tokens, self._model, given.constraints, prompt.reasoning)

    @cached_property
    def _seed(self) -> int:
        if self._options.seed is None:
            return secrets.randbits(SEED_BITS)
        return self._options.seed

    @cached_property
    def _stops(self) -> Sequence[str]:
        stops = [stop for stop in self._options.stops if stop]
        if any(len(stop) > LONGEST_STOP for stop in stops):
            raise RequestError(f"stop: a stop string may have {LONGEST_STOP} characters.", "stop")
        uses_chat_template = not isinstance(self._request.input, CompletionInput)
        if uses_chat_template:
            stops += self._model.template.stops
        return stops

    @cached_property
    def _end_ids(self) -> frozenset[int]:
        vocabulary = self._model.vocabulary
        # Special tokens leave no text in a reply, so as stops they are matched by id.
        special_ids = vocabulary.special_ids
        end_ids = {special_ids[stop] for stop in self._stops if stop in special_ids}
        check_token_ids(self._model, self._options.stop_token_ids, "stop_token_ids")
        end_ids.update(self._options.stop_token_ids)
        if not self._options.ignore_eos:
            end_ids |= vocabulary.end_ids
        return frozenset(end_ids)

    @cached_property
    def _sampling(self) -> Sampling:
        given = {field.name: getattr(self._options, field.name) for field in fields(Sampling)}
        bias = {**self._model.sampling.logit_bias, **self._logit_bias()}
        given["logit_bias"] = TokenBias.of(bias)  # once, for all of the request's jobs
        return overridden(self._model.sampling, given)

    def _logit_bias(self) -> dict[int, float]:
        bias = {}
        for key, value in self._options.logit_bias.items():
            if not (key.isascii() and key.isdigit() and len(key) <= LONGEST_TOKEN_ID):
                raise RequestError(f"logit_bias: {quoted(key)} is not a token id.", "logit_bias")
            bias[int(key)] = value
        check_token_ids(self._model, bias.keys(), "logit_bias")
        return bias


def _with_modelfile(request: GenerationRequest[Input], model: Model) -> SamplingOptions:
    """As in Ollama, a request's stops take the place of the Modelfile's."""
    options = request.sampling
    if options.seed is None:
        options = replace(options, seed=model.modelfile.seed)
    if not (any(options.stops) or options.ignore_eos or _is_ended_by_grammar(request.input)):
        options = replace(options, stops=model.default_stops)
    return options


def _is_ended_by_grammar(given: Input) -> bool:
    """Then a stop could only cut the reply short of its format."""
    if isinstance(given, Conversation):
        constraints = given.constraints
        return bool(constraints.output_format) or constraints.tool_choice == "required"
    return isinstance(given, CompletionInput) and bool(given.output_format)
