"""Prompts with no chat template: their jobs, and the parser that adds echo and logprobs."""

from collections.abc import Sequence
from dataclasses import dataclass

from backends.protocol import SampledToken
from gateway.catalog.model import Model
from gateway.engine.detokenizer import Detokenizer
from gateway.engine.job import Delta, Job
from gateway.errors import RequestError
from gateway.prompt.fill_in import fill_in_prompt
from gateway.prompt.prompt import Prompt
from gateway.requests.delta_parser import DeltaParser, token_logprob
from gateway.requests.events import Event, TextDelta, TokenLogprob
from gateway.requests.jobs import JobBuilder
from gateway.requests.prompt_checks import check_token_ids, refuse_far_too_long
from gateway.requests.request import CompletionInput, GenerationRequest, Input
from gateway.requests.usage import Usage


@dataclass(frozen=True)
class TokenizedText:
    text: str
    ids: Sequence[int]
    offsets: Sequence[int]  # where in the text each token starts


def plan_completion(
    completion: CompletionInput,
    request: GenerationRequest[Input],
    model: Model,
    builder: JobBuilder,
) -> tuple[list[Job], DeltaParser]:
    grammar = model.grammars.for_text(completion.output_format, builder.check_wanted)
    builder.warnings += grammar.warnings
    with_logprobs = request.top_logprobs is not None
    scores_prompt = completion.echo and with_logprobs

    jobs: list[Job] = []
    prompts_by_job: list[TokenizedText] = []
    for given in completion.prompts:
        if isinstance(given, str):
            tokenized = _tokenize(given, completion, model, request.input_param)
        else:
            tokenized = _detokenize(given, model, request.input_param)
        prompt = Prompt(tokenized.ids)
        if completion.suffix:
            if completion.echo or not isinstance(given, str):
                raise RequestError("suffix needs a text prompt, and no echo.", "suffix")
            prompt = fill_in_prompt(model.vocabulary, given, completion.suffix)
        if scores_prompt and model.info.encoder_decoder:
            raise RequestError("An encoder-decoder gives its prompt no logprobs.", "echo")
        job = builder.job(prompt, request.max_tokens, scores_prompt=scores_prompt)
        choices = builder.choices(job, grammar.matcher)
        jobs += choices
        prompts_by_job += [tokenized] * len(choices)
    return jobs, TextParser(prompts_by_job, echo=completion.echo, with_logprobs=with_logprobs)


def _tokenize(text: str, completion: CompletionInput, model: Model, param: str) -> TokenizedText:
    refuse_far_too_long(model, text + completion.suffix, param)
    ids, offsets = model.vocabulary.encode_with_offsets(
        text, add_special_tokens=completion.add_special_tokens
    )
    return TokenizedText(text, ids, offsets)


def _detokenize(ids: Sequence[int], model: Model, param: str) -> TokenizedText:
    check_token_ids(model, ids, param)
    detokenizer = Detokenizer(model.vocabulary, strip_leading_space=True)
    offsets = []
    pieces = []
    for token in ids[: model.context]:  # a longer prompt is about to be refused
        offsets.append(detokenizer.length)
        pieces.append(detokenizer.add(token))
    pieces.append(detokenizer.flush())
    return TokenizedText("".join(pieces), ids, offsets)


class TextParser(DeltaParser):
    def __init__(
        self, prompts_by_job: Sequence[TokenizedText], *, echo: bool, with_logprobs: bool
    ) -> None:
        self._prompts = prompts_by_job
        self._with_logprobs = with_logprobs
        self._echo_pending = [echo] * len(prompts_by_job)

    def parse(self, job_index: int, delta: Delta, usage: Usage) -> Event:
        prompt = self._prompts[job_index]
        text = delta.text
        logprobs: list[TokenLogprob] = []
        if self._echo_pending[job_index]:
            self._echo_pending[job_index] = False
            text = prompt.text + text
            if self._with_logprobs:
                # Nothing predicts the first token, so it has no score.
                scores = [SampledToken(prompt.ids[0]), *delta.prompt_scores]
                logprobs += map(token_logprob, scores, prompt.offsets)
        if self._with_logprobs:
            for token in delta.tokens:
                logprobs.append(token_logprob(token.sampled, len(prompt.text) + token.offset))
        return TextDelta(job_index, text, logprobs, delta.finish)

    def final_events(self) -> Sequence[Event]:
        return ()
