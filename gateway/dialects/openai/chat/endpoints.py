"""POST /v1/chat/completions"""

from starlette.responses import JSONResponse, Response

from gateway.dialects.openai.chat.decode import ChatBody
from gateway.dialects.openai.chat.encode import ChatStreamEncoder, encode_chat_completion
from gateway.dialects.shared.context import Context


async def chat_completions(context: Context) -> Response:
    body = await context.body.json(ChatBody)
    if body.stream:
        name = context.models.catalog.find(body.model).name
        encoder = ChatStreamEncoder(name, body.n, body.stream_options)
        return await context.inference.stream(context.plan(body.model, body.to_request), encoder)
    plan = await context.plan(body.model, body.to_request)
    reply = await context.inference.whole(plan)
    return JSONResponse(encode_chat_completion(plan, reply))
