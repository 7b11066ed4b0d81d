"""POST /v1/chat/completions"""

from starlette.responses import Response

from gateway.dialects.openai.chat.decode import ChatBody
from gateway.dialects.openai.chat.encode import ChatStreamEncoder, encode_chat_completion
from gateway.dialects.shared.context import Context


async def chat_completions(context: Context) -> Response:
    body = await context.body.json(ChatBody)
    if body.stream:
        entry = await context.models.find(body.model)
        encoder = ChatStreamEncoder(entry.name, body.n, body.stream_options)
        return await context.inference.stream(context.plan(body.model, body.to_request), encoder)
    plan = await context.plan(body.model, body.to_request)
    reply = await context.inference.whole(plan)
    return await context.json_response(encode_chat_completion, plan, reply)
