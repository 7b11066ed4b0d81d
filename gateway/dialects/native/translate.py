"""POST /translate with our own fields: one document, whole or as it is translated."""

import time

from starlette.responses import JSONResponse, Response

from gateway.dialects.shared.context import Context
from gateway.dialects.shared.errors import Fault, default_error
from gateway.dialects.shared.schema import JsonObject
from gateway.dialects.shared.stream_encoder import Framing
from gateway.dialects.shared.translation import TranslationFields
from gateway.requests.events import Event, TranslationDelta, TranslationEnded
from gateway.requests.plan import Plan
from gateway.requests.request import GenerationRequest, TranslationInput


class TranslateBody(TranslationFields):
    text: str
    translate_to: str
    translate_from: str = "auto"
    stream: bool = False
    api_key: object = None

    def to_request(self) -> GenerationRequest[TranslationInput]:
        translation = TranslationInput(
            documents=[self.text],
            source=self.translate_from,
            target=self.translate_to,
            source_param="translate_from",
            target_param="translate_to",
        )
        return GenerationRequest(translation, "text", self.to_sampling(), self.max_tokens)


async def translate(context: Context) -> Response:
    body = await context.body.json_or_form(TranslateBody)
    context.body.check_limit("max_document", len(body.text), "text")
    if body.stream:
        return await context.inference.stream(_plan(context, body), TranslationStreamEncoder())
    plan = await _plan(context, body)
    reply = await context.inference.whole(plan)
    translation = reply.translations[0]
    return JSONResponse({"translated_text": translation.text, **_summary(plan, translation)})


async def _plan(context: Context, body: TranslateBody) -> Plan[TranslationInput]:
    model = await context.models.for_translation(body.model)
    return await context.inference.plan(model, body.to_request)


class TranslationStreamEncoder:
    framing = Framing.SSE_UNTIL_DONE
    _plan: Plan[TranslationInput]  # known from `start` on

    def __init__(self) -> None:
        self._progress = {"sentences_done": 0, "sentences": 0}

    def keep_alive(self) -> list[JsonObject]:
        return [{"translated_text": "", **self._progress}]

    def start(self, plan: Plan[TranslationInput]) -> list[JsonObject]:
        self._plan = plan
        self._progress["sentences"] = len(plan.jobs)
        return []

    def encode(self, event: Event) -> list[JsonObject]:
        if isinstance(event, TranslationDelta) and event.text:
            self._progress = {"sentences_done": event.sentences_done, "sentences": event.sentences}
            return [{"translated_text": event.text, **self._progress}]
        if isinstance(event, TranslationEnded):
            progress = {"sentences_done": event.sentences, "sentences": event.sentences}
            return [{"translated_text": event.text, **progress, **_summary(self._plan, event)}]
        return []

    def end(self) -> list[JsonObject]:
        return []

    def fail(self, fault: Fault) -> list[JsonObject]:
        return [default_error(fault)]


def _summary(plan: Plan[TranslationInput], translation: TranslationEnded) -> JsonObject:
    tokens = plan.usage.generated_tokens
    duration = time.perf_counter() - plan.started_at
    return {
        "tokens": tokens,
        "duration": duration,
        "speed": tokens / duration,
        "model": plan.model.name,
        "translate_from": translation.direction.source,
        "translate_to": translation.direction.target,
        "warnings": [*plan.warnings, *translation.warnings],
    }
