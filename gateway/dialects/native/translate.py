"""POST /translate with our own fields: one document, whole or as it is translated."""

import base64
import time

from starlette.responses import Response

from gateway.dialects.shared.context import Context
from gateway.dialects.shared.errors import Fault, default_error
from gateway.dialects.shared.schema import JsonObject, Name
from gateway.dialects.shared.stream_encoder import Framing
from gateway.dialects.shared.translation import (
    TranslationFields,
    plan_documents,
    read_uploaded_file,
    text_format,
)
from gateway.dialects.shared.upload import AnyFile
from gateway.errors import RequestError
from gateway.requests.events import Event, TranslationDelta, TranslationEnded
from gateway.requests.plan import Plan
from gateway.requests.request import TranslationInput
from gateway.translation.documents.registry import Format
from gateway.translation.files import SourceFile, chosen_format


class TranslateBody(TranslationFields):
    """The document is `text`, or `file`, which is answered by `translated_file`."""

    text: str | None = None
    file: AnyFile | None = None
    translate_to: Name
    translate_from: Name = "auto"
    format: Name | None = None
    filename: str | None = None
    encoding: str | None = None
    stream: bool = False

    def to_input(self, source: str | bytes, format: Format | None) -> TranslationInput:
        return TranslationInput(
            documents=[source],
            source=self.translate_from,
            target=self.translate_to,
            source_param="translate_from",
            target_param="translate_to",
            format=format,
        )


async def translate(context: Context) -> Response:
    body = await context.body.json_or_form(TranslateBody)
    if body.file is None:
        file = None
        planning = plan_documents(context, body, _text_input(body), "text")
    else:
        if body.text is not None:
            raise RequestError("file: send text or file, not both.", "file")
        format = chosen_format(body.format, body.filename or body.file.name, "filename")
        file = await read_uploaded_file(context, body.file.content, format, body.encoding)
        translation = body.to_input(file.source, file.format)
        planning = plan_documents(context, body, translation, "file", file.warnings)

    if body.stream:
        return await context.inference.stream(planning, TranslationStreamEncoder(file))
    plan = await planning
    reply = await context.inference.whole(plan)
    return await context.json_response(_ending, plan, reply.translations[0], file)


def _text_input(body: TranslateBody) -> TranslationInput:
    if body.text is None:
        raise RequestError("text: Field required, unless file is given.", "text")
    if body.encoding is not None:
        raise RequestError("encoding: only the bytes of a file have an encoding.", "encoding")
    return body.to_input(body.text, text_format(body.format, body.filename, "text"))


class TranslationStreamEncoder:
    """Text is sent as it comes, and a file in the last event."""

    framing = Framing.SSE_UNTIL_DONE
    _plan: Plan[TranslationInput]  # known from `start` on

    def __init__(self, file: SourceFile | None = None) -> None:
        self._file = file
        self._held_text: list[str] = []
        self._progress = {"sentences_done": 0, "sentences": 0}

    def keep_alive(self) -> list[JsonObject]:
        return [{"translated_text": "", **self._progress}]

    def start(self, plan: Plan[TranslationInput]) -> list[JsonObject]:
        self._plan = plan
        return []

    def encode(self, event: Event) -> list[JsonObject]:
        if isinstance(event, TranslationDelta):
            return self._encode_delta(event)
        if isinstance(event, TranslationEnded):
            progress = {"sentences_done": event.sentences, "sentences": event.sentences}
            rest = event._replace(text="".join(self._held_text) + event.text)
            return [{"translated_text": "", **progress, **_ending(self._plan, rest, self._file)}]
        return []

    def end(self) -> list[JsonObject]:
        return []

    def fail(self, fault: Fault) -> list[JsonObject]:
        return [default_error(fault)]

    def _encode_delta(self, delta: TranslationDelta) -> list[JsonObject]:
        text = delta.text
        if self._file:
            self._held_text.append(text)
            text = ""
        progress = {"sentences_done": delta.sentences_done, "sentences": delta.sentences}
        if not text and progress == self._progress:
            return []
        self._progress = progress
        return [{"translated_text": text, **progress}]


def _ending(
    plan: Plan[TranslationInput], translation: TranslationEnded, file: SourceFile | None
) -> JsonObject:
    result: JsonObject = {"translated_text": translation.text}
    if file:
        content = translation.file or file.encode(translation.text)
        result = {"translated_file": base64.b64encode(content).decode()}
    tokens = plan.usage.generated_tokens
    duration = time.perf_counter() - plan.started_at
    return {
        **result,
        "format": translation.format,
        "tokens": tokens,
        "duration": duration,
        "speed": tokens / duration,
        "model": plan.model.name,
        "translate_from": translation.direction.source,
        "translate_to": translation.direction.target,
        "warnings": [*plan.warnings, *translation.warnings],
    }
