"""POST /translate with LibreTranslate's fields, and the routes that its clients ask first."""

from starlette.responses import JSONResponse, Response

from gateway.dialects.libretranslate.decode import DetectBody, LibreBody, is_batch
from gateway.dialects.libretranslate.encode import encode_translations
from gateway.dialects.libretranslate.offer import (
    encode_detection,
    encode_languages,
    encode_settings,
)
from gateway.dialects.shared.context import Context
from gateway.dialects.shared.translation import plan_documents, text_format
from gateway.errors import ModelUnavailableError, RequestError
from gateway.requests.plan_translation import known_format
from gateway.translation.formats import TranslationFormat


async def translate(context: Context) -> Response:
    body = await context.body.json_or_form(LibreBody)
    warnings = []
    if body.alternatives is None:
        warnings.append("There are no alternatives, since alternatives is not a number.")
    format = text_format(body.format, None, "q")
    translation = body.to_input(body.q, format, body.alternatives or 0)
    plan = await plan_documents(context, body, translation, "q", warnings)
    reply = await context.inference.whole(plan)
    return await context.json_response(
        encode_translations,
        reply.translations,
        batch=is_batch(await context.body.unvalidated()),
        with_alternatives=body.alternatives != 0,
        request_warnings=plan.warnings,
    )


async def detect(context: Context) -> Response:
    body = await context.body.json_or_form(DetectBody)
    text = "\n".join(body.q).strip()
    if not text:
        raise RequestError("q: there is no text.", "q")
    try:
        form = await _format_of(context, body.model)
    except (RequestError, ModelUnavailableError):
        if body.model:
            raise
        form = TranslationFormat("", "", {}, None, None)  # detection needs no translator
    detection = await context.inference.in_thread(
        encode_detection, form, context.language_detector, text
    )
    return JSONResponse([detection])


async def languages(context: Context) -> Response:
    form = await _format_of(context, context.query_params.get("model"))
    return await context.json_response(encode_languages, form, context.language_detector)


async def frontend_settings(context: Context) -> Response:
    form = await _format_of(context, context.query_params.get("model"))
    return JSONResponse(encode_settings(form, context.models.catalog.settings))


async def suggest(context: Context) -> Response:
    """As LibreTranslate answers unless it is set up to collect them."""
    raise RequestError("Suggestions are disabled on this server.", status=403)


async def _format_of(context: Context, model_name: str | None) -> TranslationFormat:
    entry = await context.models.find_translator(model_name)
    return known_format(await context.inference.in_thread(entry.translation_format), entry.name)
