"""POST /v1/chat/completions"""

from starlette.responses import JSONResponse, Response

from gateway.dialects.openai.chat.decode import ChatBody
from gateway.dialects.openai.chat.encode import ChatStreamEncoder, encode_chat_completion
from gateway.dialects.shared.context import Context


async def chat_completions(context: Context) -> Response:
    body = await context.body.json(ChatBody)
    model = await context.models.for_generation(body.model)
    plan = await context.inference.plan(model, body.to_request)
    if body.stream:
        return context.inference.stream(plan, ChatStreamEncoder(plan, body.stream_options))
    reply = await context.inference.whole(plan)
    return JSONResponse(encode_chat_completion(plan, reply))
