"""POST /translate with our own fields: one document, whole or as it is translated."""

import time

from starlette.responses import JSONResponse, Response

from gateway.dialects.shared.context import Context
from gateway.dialects.shared.errors import default_error
from gateway.dialects.shared.schema import JsonObject
from gateway.dialects.shared.stream_encoder import Framing
from gateway.dialects.shared.translation import TranslationFields
from gateway.errors import GenerationError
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
    model = await context.models.for_translation(body.model)
    context.body.check_limit("max_document", len(body.text), "text")
    plan = await context.inference.plan(model, body.to_request)
    if body.stream:
        return context.inference.stream(plan, TranslationStreamEncoder(plan))
    reply = await context.inference.whole(plan)
    translation = reply.translations[0]
    return JSONResponse({"translated_text": translation.text, **_summary(plan, translation)})


class TranslationStreamEncoder:
    framing = Framing.SSE_UNTIL_DONE

    def __init__(self, plan: Plan[TranslationInput]) -> None:
        self._plan = plan

    def start(self) -> list[JsonObject]:
        return []

    def encode(self, event: Event) -> list[JsonObject]:
        if isinstance(event, TranslationDelta) and event.text:
            return [
                {
                    "translated_text": event.text,
                    "sentences_done": event.sentences_done,
                    "sentences": event.sentences,
                }
            ]
        if isinstance(event, TranslationEnded):
            progress = {"sentences_done": event.sentences, "sentences": event.sentences}
            return [{"translated_text": event.text, **progress, **_summary(self._plan, event)}]
        return []

    def end(self) -> list[JsonObject]:
        return []

    def fail(self, fault: GenerationError) -> list[JsonObject]:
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
        "warnings": translation.warnings,
    }
