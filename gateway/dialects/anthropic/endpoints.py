"""POST /v1/messages and /v1/messages/count_tokens"""

from functools import partial

from starlette.responses import Response

from gateway.catalog.model import Model
from gateway.dialects.anthropic.decode import CountBody, MessagesBody
from gateway.dialects.anthropic.encode import MessageStreamEncoder, encode_message
from gateway.dialects.shared.context import Context
from gateway.dialects.shared.schema import JsonObject
from gateway.prompt.prompt import Conversation


async def create_message(context: Context) -> Response:
    body = await context.body.json(MessagesBody)
    decode = partial(body.to_request, context.body)
    if body.stream:
        entry = await context.models.find(body.model)
        encoder = MessageStreamEncoder(entry.name)
        return await context.inference.stream(context.plan(body.model, decode), encoder)
    plan = await context.plan(body.model, decode)
    reply = await context.inference.whole(plan)
    return await context.json_response(encode_message, plan, reply.messages[0])


async def count_tokens(context: Context) -> Response:
    body = await context.body.json(CountBody)
    conversation, left_out = await context.inference.in_thread(body.read, context.body)
    model = await context.models.for_generation(body.model)
    return await context.json_response(_count, context, conversation, left_out, model)


def _count(
    context: Context, conversation: Conversation, left_out: list[str], model: Model
) -> JsonObject:
    conversation, unseen = context.inference.read_attachments(conversation, model)
    context.body.check_limit("max_document", conversation.characters(), "messages")
    prompt = model.template.prompt(conversation)
    count: JsonObject = {"input_tokens": len(prompt.ids)}
    if warnings := [*context.body.warnings, *unseen, *left_out, *prompt.warnings]:
        count["warnings"] = warnings
    return count
