"""POST /api/chat and /api/generate"""

from starlette.responses import Response

from gateway.catalog.catalog import ALL_KINDS
from gateway.catalog.model import Model
from gateway.dialects.ollama.decode import OllamaChatBody, OllamaGenerateBody, OllamaReplyBody
from gateway.dialects.ollama.encode import ChatEncoder, GenerateEncoder, ReplyEncoder
from gateway.dialects.shared.context import Context
from gateway.requests.plan import Plan
from gateway.requests.request import GenerationRequest, Input


async def chat(context: Context) -> Response:
    body = await context.body.json(OllamaChatBody)
    return await _reply(context, body, ChatEncoder)


async def generate(context: Context) -> Response:
    body = await context.body.json(OllamaGenerateBody)
    context.body.check_limit("max_document", len(body.context), "context")
    return await _reply(context, body, GenerateEncoder)


async def _reply(
    context: Context, body: OllamaReplyBody, encoder_type: type[ReplyEncoder]
) -> Response:
    context.body.check_limit("max_stops", len(body.options.stop), "options.stop")
    # Clients match a reply to its request by the name, so it is the one that they wrote.
    model_name = body.model or context.models.catalog.find(None).name
    encoder = encoder_type(body, model_name, context.timings)
    context.models.keep_loaded_for(body.keep_alive)
    if body.is_empty:
        done_reason = await _load_or_unload(context, model_name, unload=body.keep_alive == 0)
        return await context.json_response(encoder.without_reply, done_reason)

    planning = _plan(context, body, model_name)
    if body.stream:
        return await context.inference.stream(planning, encoder)
    plan = await planning
    reply = await context.inference.whole(plan)
    return await context.json_response(encoder.whole, plan, reply)


async def _plan(context: Context, body: OllamaReplyBody, model_name: str) -> Plan[Input]:
    entry = await context.models.find(model_name)

    def decode() -> GenerationRequest[Input]:
        """Before a load it runs once without the model, to refuse a bad request early."""
        for_base_model = isinstance(entry.model, Model) and entry.model.is_base_model
        return body.to_request(for_base_model=for_base_model)

    return await context.plan(model_name, decode)


async def _load_or_unload(context: Context, model_name: str, *, unload: bool) -> str:
    entry = await context.models.find(model_name, ALL_KINDS)
    if unload:
        await context.models.unload(entry)
        return "unload"
    if entry.kind == "embedding":
        await context.models.for_embedding(entry.name)
    else:
        await context.models.for_generation(entry.name)
    return "load"
