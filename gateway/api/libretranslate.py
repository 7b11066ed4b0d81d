"""LibreTranslate's API. It shares /translate with ours; the field names tell them apart."""

from typing import Annotated, Any

from starlette.responses import JSONResponse, Response

from gateway.api import translate as native
from gateway.api.body import Schema, Strings, only
from gateway.api.call import Call
from gateway.api.errors import plain_error
from gateway.errors import RequestError
from gateway.translation.languages import english_name
from gateway.translation.translation import Direction

OWN_FIELDS = frozenset({"q", "source", "target"})


class LibreBody(native.TranslationFields):
    q: Strings
    source: str = "auto"
    target: str
    format: Annotated[str, only("text", because="Only plain text can be translated")] = "text"
    stream: Annotated[Any, only(False, because="Streams need text and translate_to")] = False
    alternatives: Any = None  # "at most this many": there are none
    api_key: Any = None


class DetectBody(Schema):
    q: str
    api_key: Any = None


def is_libre(content: Any) -> bool:
    return isinstance(content, dict) and "text" not in content and bool(OWN_FIELDS & content.keys())


async def translate(call: Call) -> Response:
    content = await call.json_or_form()
    if not is_libre(content):
        return await native.translate(call, content)
    call.request.scope["stateroom.error_shape"] = plain_error
    return JSONResponse(await _translate(call, content))


async def _translate(call: Call, content: dict[str, Any]) -> Any:
    body = await call.validate(LibreBody, content)
    languages, params = (body.source, body.target), ("q", "source", "target")
    model = await call.translator(body.model)
    batch = await call.prepare(lambda: native.Batch(call, model, body, body.q, languages, params))
    answer: dict[str, Any] = {"translatedText": await batch.texts()}
    ways = [translation.direction for translation in batch.translations]
    if any(way.confidence is not None for way in ways):
        answer["detectedLanguage"] = [_detected(way) for way in ways]
    if body.alternatives:
        answer["alternatives"] = [[] for _ in ways]
    if isinstance(content["q"], str):
        answer = {name: values[0] for name, values in answer.items()}
    return answer | ({"warnings": batch.warnings()} if batch.warnings() else {})


def _detected(way: Direction) -> dict[str, Any]:
    return _guess(way.source, way.confidence or 0)


def _guess(language: str, share: float) -> dict[str, Any]:
    return {"confidence": round(100 * share, 1), "language": language}


async def detect(call: Call) -> Response:
    body = await call.validate(DetectBody, await call.json_or_form())
    if not body.q.strip():
        raise RequestError("q: there is no text.", "q")
    ranked = await call.prepare(lambda: call.services.detector.rank(body.q))
    return JSONResponse([_guess(*ranked[0])])


async def languages(call: Call) -> Response:
    form = native.form_of(await call.translator(call.request.query_params.get("model")))

    def answer() -> Response:
        targets = list(call.services.detector.languages if form.targets is None else form.targets)
        sources = list(targets if form.sources is None else form.sources)
        return JSONResponse(
            [
                {
                    "code": code,
                    "name": english_name(code),
                    "targets": targets if code in sources else [],
                }
                for code in dict.fromkeys(sources + targets)
            ]
        )

    return await call.prepare(answer)
