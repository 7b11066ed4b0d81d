"""/translate: our own form of it, and what LibreTranslate's form shares with it."""

import time
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Annotated, Any

from pydantic import Field
from starlette.responses import JSONResponse, Response

from gateway.api.body import Integer, only
from gateway.api.call import Call
from gateway.api.generation import SamplingFields
from gateway.api.sse import DONE, Frames, event_stream, frame
from gateway.catalog.model import Model
from gateway.engine.job import Job
from gateway.errors import RequestError
from gateway.prompt.prompt import Conversation, Message, Prompt
from gateway.settings import Temperature
from gateway.translation.forms import Form
from gateway.translation.translation import Direction, Translation, direction


class TranslationFields(SamplingFields):
    temperature: Temperature = 0.0
    max_tokens: Integer | None = Field(None, ge=1)  # for each sentence
    n: Annotated[Any, only(1, because="A text gets one translation")] = 1


class TranslateBody(TranslationFields):
    text: str
    translate_to: str
    translate_from: str = "auto"
    stream: bool = False
    api_key: Any = None


def form_of(model: Model) -> Form:
    if model.translation is None:
        raise RequestError(f"No way to ask {model.name} for a translation is known.", "model")
    return model.translation


class Batch:
    """The sentences of some texts, run as one request."""

    def __init__(
        self,
        call: Call,
        model: Model,
        body: TranslationFields,
        texts: Sequence[str],
        languages: tuple[str, str],
        params: tuple[str, str, str],
    ) -> None:
        self._call, self._began = call, time.perf_counter()
        self._model = model
        call.limit("max_document", sum(map(len, texts)), params[0])
        self._form = form_of(self._model)
        self.tokens = 0
        self.translations = [
            self._translation(
                text, direction(self._form, call.services.detector, text, *languages, params[1:])
            )
            for text in texts
        ]
        self._places = [(t, index) for t in self.translations for index in range(len(t.prompts))]
        self._jobs = [self._job(body, t.prompts[index], params[0]) for t, index in self._places]

    async def progress(self) -> AsyncGenerator[None]:
        """Yields whenever a translation has grown."""
        async with self._call.deltas(self._jobs) as deltas:
            async for job, delta in deltas:
                translation, index = self._places[job]
                translation.add(index, delta)
                self.tokens += len(delta.tokens)
                yield

    async def texts(self) -> list[str]:
        await self._call.exhaust(self.progress())
        return [translation.release() for translation in self.translations]

    def warnings(self) -> list[str]:
        return [warning for translation in self.translations for warning in translation.warnings]

    def summary(self) -> dict[str, Any]:
        duration = time.perf_counter() - self._began
        way = self.translations[0].direction
        return {
            "tokens": self.tokens,
            "duration": duration,
            "speed": self.tokens / duration,
            "model": self._model.name,
            "translate_from": way.source,
            "translate_to": way.target,
            "warnings": self.warnings(),
        }

    def _translation(self, text: str, way: Direction) -> Translation:
        model, form, vocabulary = self._model, self._form, self._model.vocabulary
        prefix = form.fill(form.prefix, way.source, way.target)
        reply_start = vocabulary.encode(form.fill(form.reply_start, way.source, way.target))

        def prompt_for(sentence: str) -> Prompt:
            if not model.backend.info.encoder_decoder:
                return model.template.prompt(Conversation([Message("user", prefix + sentence)]))
            ids = vocabulary.encode(prefix + vocabulary.protect(sentence))
            return Prompt(
                [*ids, *vocabulary.closing_ids], starts_text=True, reply_start=reply_start
            )

        return Translation(text, way, vocabulary, prompt_for, model.context)

    def _job(self, body: TranslationFields, prompt: Prompt, param: str) -> Job:
        # A reply many times as long as its source is a model going round in circles.
        limit = body.max_tokens or 4 * len(prompt.ids) + 32
        return body.job(self._model, prompt, param, limit, stops=self._model.template.stops)


async def translate(call: Call, content: Any) -> Response:
    body = await call.validate(TranslateBody, content)
    languages, params = (
        (body.translate_from, body.translate_to),
        ("text", "translate_from", "translate_to"),
    )
    model = await call.translator(body.model)
    batch = await call.prepare(lambda: Batch(call, model, body, [body.text], languages, params))
    if body.stream:
        return event_stream(_frames(batch))
    (text,) = await batch.texts()
    return JSONResponse({"translated_text": text, **batch.summary()})


async def _frames(batch: Batch) -> Frames:
    (translation,) = batch.translations

    def progress() -> dict[str, int]:
        return {"sentences_done": translation.done, "sentences": len(translation.prompts)}

    async with aclosing(batch.progress()) as steps:
        async for _ in steps:
            if text := translation.release():
                yield frame({"translated_text": text, **progress()})
    yield frame({"translated_text": translation.release(), **progress(), **batch.summary()})
    yield DONE
