"""/v1/completions"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field, PlainValidator
from starlette.responses import Response

from backends.protocol import Choice
from gateway.api.body import Integer
from gateway.api.call import Call
from gateway.api.choices import Choices, Json
from gateway.api.formats import ShapeFields
from gateway.api.generation import MOST_LOGPROBS, GenerationBody, check_ids
from gateway.api.limits import refuse_far_too_long
from gateway.catalog.model import Model
from gateway.engine.detokenizer import Detokenizer
from gateway.engine.job import Delta, Job
from gateway.errors import RequestError
from gateway.prompt.fill_in import fill_in_prompt
from gateway.prompt.prompt import Prompt


def _is_ids(value: Any) -> bool:
    return isinstance(value, list) and all(type(item) is int for item in value)


def _as_batch(value: Any) -> list[str | list[int]]:
    if isinstance(value, str) or _is_ids(value):
        return [value]
    if isinstance(value, list) and all(isinstance(item, str) or _is_ids(item) for item in value):
        return value
    raise ValueError("Input should be a string, a list of token ids, or a list of either")


class CompletionBody(GenerationBody, ShapeFields):
    prompt: Annotated[
        list[str | list[int]], PlainValidator(_as_batch, str | list[int] | list[str | list[int]])
    ]
    max_tokens: Integer | None = Field(16, ge=0)
    echo: bool = False
    logprobs: Integer | None = Field(None, ge=0, le=MOST_LOGPROBS)
    suffix: str = ""
    best_of: Integer = Field(1, ge=1)
    add_special_tokens: bool = True


class BareCompletionBody(CompletionBody):
    max_tokens: Integer | None = Field(None, ge=0)


@dataclass(frozen=True)
class PromptText:
    text: str
    offsets: Sequence[int]  # where each token starts


async def completions(call: Call) -> Response:
    body = await call.body(CompletionBody)
    return await (await _choices(call, body)).response(body)


async def bare_completions(call: Call) -> Response:
    """Without /v1, the reply runs to its end, and its text is also at the top, as `content`."""

    def with_content(reply: Json) -> Json:
        texts = (choice["text"] for choice in reply["choices"] if choice["index"] == 0)
        return {"content": "".join(texts), **reply}

    body = await call.body(BareCompletionBody)
    choices = await _choices(call, body)
    choices.amend = with_content
    return await choices.response(body)


async def _choices(call: Call, body: CompletionBody) -> Choices:
    call.limit("max_batch", len(body.prompt) * body.n, "prompt")
    if body.best_of > body.n:
        raise RequestError("best_of above n is not supported; ask for n choices.", "best_of")
    model = await call.model(body.model)
    grammar = await call.prepare(lambda: model.grammars.for_text(body.shape()))
    writers = await call.prepare(
        lambda: [writer for given in body.prompt for writer in _plan(body, model, given, grammar)]
    )
    return Choices(call, model, [writer.job for writer in writers], writers)


def _plan(
    body: CompletionBody, model: Model, given: str | list[int], grammar: Any
) -> list["CompletionWriter"]:
    if isinstance(given, str):
        refuse_far_too_long(model.vocabulary, model.context, given + body.suffix, "prompt")
        ids, offsets = model.vocabulary.encode_with_offsets(given, framed=body.add_special_tokens)
        prompt, text = Prompt(ids), PromptText(given, offsets)
    else:
        check_ids(model, given, "prompt")
        prompt, text = Prompt(given), _spell_out(model, given)
    if body.suffix:
        if body.echo or not isinstance(given, str):
            raise RequestError("suffix needs a text prompt, and no echo.", "suffix")
        prompt = fill_in_prompt(model.vocabulary, given, body.suffix)
    scored = body.echo and body.logprobs is not None
    if scored and model.backend.info.encoder_decoder:
        raise RequestError("An encoder-decoder gives its prompt no logprobs.", "echo")
    job = body.job(
        model, prompt, "prompt", body.max_tokens, logprobs=body.logprobs, scores_prompt=scored
    )
    return [
        CompletionWriter(job, text, echo=body.echo)
        for job in body.choices_of(body.constrained(job, grammar))
    ]


def _spell_out(model: Model, ids: Sequence[int]) -> PromptText:
    detokenizer = Detokenizer(model.vocabulary, starts_text=True)
    offsets, pieces = [], []
    for token in ids[: model.context]:  # a longer prompt is about to be refused
        offsets.append(detokenizer.length)
        pieces.append(detokenizer.add(token))
    return PromptText("".join(pieces) + detokenizer.flush(), offsets)


class CompletionWriter:
    id_prefix = "cmpl-"
    whole_object = chunk_object = "text_completion"

    def __init__(self, job: Job, prompt: PromptText, *, echo: bool) -> None:
        self.job = job
        self._prompt = prompt
        self._echo_due = echo

    def whole(self, reply: Delta) -> Json:
        text = reply.text
        placed = [(token.choice, len(self._prompt.text) + token.offset) for token in reply.tokens]
        if self._echo_due:
            self._echo_due = False
            text = self._prompt.text + text
            scores = [Choice(self.job.prompt[0]), *reply.prompt_scores]
            placed = [*zip(scores, self._prompt.offsets, strict=False), *placed]
        return {"text": text, "logprobs": self._logprobs(placed), "finish_reason": reply.finish}

    def opening(self) -> list[Json]:
        return []

    def chunks(self, delta: Delta) -> list[Json]:
        chunk = self.whole(delta)
        return [chunk] if any(chunk.values()) else []

    def _logprobs(self, placed: Sequence[tuple[Choice, int]]) -> Json | None:
        if self.job.logprobs is None:
            return None
        return {
            "tokens": [self._name(choice.token) for choice, _ in placed],
            "token_logprobs": [choice.logprob for choice, _ in placed],
            "top_logprobs": [self._alternatives(choice) for choice, _ in placed],
            "text_offset": [offset for _, offset in placed],
        }

    def _alternatives(self, choice: Choice) -> dict[str, float] | None:
        if choice.logprob is None:
            return None
        named: dict[str, float] = {}
        for token, logprob in [*choice.alternatives, (choice.token, choice.logprob)]:
            named.setdefault(self._name(token), logprob)  # of two that read alike, the likelier
        return named

    def _name(self, token: int) -> str:
        piece = self.job.vocabulary.piece(token)
        try:
            return piece.decode()
        except UnicodeDecodeError:
            return "bytes:" + "".join(f"\\x{byte:02x}" for byte in piece)
