"""POST /v1/messages and /v1/messages/count_tokens"""

from functools import partial

from starlette.concurrency import run_in_threadpool
from starlette.responses import JSONResponse, Response

from gateway.dialects.anthropic.decode import CountBody, MessagesBody
from gateway.dialects.anthropic.encode import MessageStreamEncoder, encode_message
from gateway.dialects.shared.context import Context
from gateway.dialects.shared.schema import JsonObject


async def create_message(context: Context) -> Response:
    body = await context.body.json(MessagesBody)
    decode = partial(body.to_request, context.body)
    if body.stream:
        encoder = MessageStreamEncoder(context.models.catalog.find(body.model).name)
        return await context.inference.stream(context.plan(body.model, decode), encoder)
    plan = await context.plan(body.model, decode)
    reply = await context.inference.whole(plan)
    return JSONResponse(encode_message(plan, reply.messages[0]))


async def count_tokens(context: Context) -> Response:
    body = await context.body.json(CountBody)
    conversation, left_out = await run_in_threadpool(body.read, context.body)
    model = await context.models.for_generation(body.model)
    read_attachments = context.inference.read_attachments
    conversation, unseen = await run_in_threadpool(read_attachments, conversation, model)
    context.body.check_limit("max_document", conversation.characters(), "messages")
    prompt = await run_in_threadpool(model.template.prompt, conversation)
    count: JsonObject = {"input_tokens": len(prompt.ids)}
    if warnings := [*context.body.warnings, *unseen, *left_out, *prompt.warnings]:
        count["warnings"] = warnings
    return JSONResponse(count)
