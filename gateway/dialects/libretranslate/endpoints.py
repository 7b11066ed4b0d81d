"""POST /translate with LibreTranslate's fields, POST /detect and GET /languages"""

from starlette.concurrency import run_in_threadpool
from starlette.responses import JSONResponse, Response

from gateway.dialects.libretranslate.decode import DetectBody, LibreBody, is_batch
from gateway.dialects.libretranslate.encode import (
    encode_detection,
    encode_languages,
    encode_translations,
)
from gateway.dialects.shared.context import Context
from gateway.errors import RequestError
from gateway.requests.plan_translation import translation_format_of


async def translate(context: Context) -> Response:
    body = await context.body.json_or_form(LibreBody)
    model = await context.models.for_translation(body.model)
    context.body.check_limit("max_document", sum(map(len, body.q)), "q")
    plan = await context.inference.plan(model, body.to_request)
    reply = await context.inference.whole(plan)
    encoded = encode_translations(
        reply.translations,
        batch=is_batch(await context.body.unvalidated()),
        with_alternatives=bool(body.alternatives),
        request_warnings=plan.warnings,
    )
    return JSONResponse(encoded)


async def detect(context: Context) -> Response:
    body = await context.body.json_or_form(DetectBody)
    if not body.q.strip():
        raise RequestError("q: there is no text.", "q")
    ranked = await run_in_threadpool(context.language_detector.rank, body.q)
    language, probability = ranked[0]
    return JSONResponse([encode_detection(language, probability)])


async def languages(context: Context) -> Response:
    model = await context.models.for_translation(context.query_params.get("model"))
    form = translation_format_of(model)
    # Each language lists all its targets, so even writing the JSON is slow.
    return await run_in_threadpool(
        lambda: JSONResponse(encode_languages(form, context.language_detector))
    )
