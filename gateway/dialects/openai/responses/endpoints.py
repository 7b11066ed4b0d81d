"""POST /v1/responses and GET /v1/responses/{id}"""

import asyncio
from collections.abc import Sequence
from functools import partial

import pydantic_core
from starlette.responses import JSONResponse, Response

from gateway.dialects.openai.responses.decode import ResponsesBody
from gateway.dialects.openai.responses.encode import ResponseEncoder
from gateway.dialects.openai.responses.encode_stream import ResponseStreamEncoder
from gateway.dialects.openai.responses.history import reply_as_messages
from gateway.dialects.openai.responses.store import ResponseStore
from gateway.dialects.shared.context import Context
from gateway.dialects.shared.schema import JsonObject
from gateway.prompt.prompt import Message
from gateway.requests.joined_reply import JoinedMessage


async def create_response(store: ResponseStore, context: Context) -> Response:
    body = await context.body.json(ResponsesBody)
    model = await context.models.for_generation(body.model)
    history: Sequence[Message] = ()
    if body.previous_response_id:
        previous = store.get(context.tenant, body.previous_response_id, "previous_response_id")
        history = previous.messages
    plan = await context.inference.plan(model, partial(body.to_request, history))
    encoder = ResponseEncoder(plan, body)

    def complete(message: JoinedMessage) -> JsonObject:
        response = encoder.response(message)
        if body.store:
            asked = body.without_instructions(plan.request.input)
            messages = [*asked, *reply_as_messages(message.blocks)]
            store.put(context.tenant, encoder.id, messages, pydantic_core.to_json(response))
        return response

    if body.stream:
        planned = asyncio.sleep(0, plan)
        return await context.inference.stream(planned, ResponseStreamEncoder(encoder, complete))
    reply = await context.inference.whole(plan)
    return JSONResponse(complete(reply.messages[0]))


async def get_response(store: ResponseStore, context: Context) -> Response:
    stored = store.get(context.tenant, context.path_params["id"], "response_id")
    return Response(stored.body, media_type="application/json")
