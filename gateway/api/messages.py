"""Anthropic's /v1/messages and /v1/messages/count_tokens"""

import secrets
from contextlib import aclosing
from typing import Any

from starlette.responses import JSONResponse, Response

from gateway.api.call import Call
from gateway.api.errors import anthropic_error
from gateway.api.messages_body import CountBody, MessagesBody
from gateway.api.sse import Frames, event_stream, frame
from gateway.api.turn import Answer, Turn, plan_turn
from gateway.reply.blocks import Block, Change
from gateway.reply.formats import as_object

Json = dict[str, Any]

STOP_REASONS = {
    "stop": "end_turn",
    "stop_string": "stop_sequence",
    "length": "max_tokens",
    "calls": "tool_use",
}
DELTAS = {
    "content": ("text_delta", "text"),
    "reasoning": ("thinking_delta", "thinking"),
    "call": ("input_json_delta", "partial_json"),
}


async def count_tokens(call: Call) -> Response:
    body = await call.body(CountBody)
    call.limit("max_document", len(await call.raw()), "messages")
    model = await call.model(body.model)
    prompt = await call.prepare(lambda: model.template.prompt(body.conversation()))
    return JSONResponse({"input_tokens": len(prompt.ids)})


async def create_message(call: Call) -> Response:
    body = await call.body(MessagesBody)
    model = await call.model(body.model)
    turn = await call.prepare(
        lambda: plan_turn(model, body, body.conversation(), "messages", body.max_tokens)
    )
    answer = Answer(turn)
    if body.stream:
        return event_stream(
            _frames(call, turn, answer), lambda f: frame(anthropic_error(f), "error")
        )
    await call.exhaust(answer.changes(call))
    return JSONResponse(_message(turn, answer))


async def _frames(call: Call, turn: Turn, answer: Answer) -> Frames:
    yield _frame("message_start", message=_message(turn, answer))
    async with aclosing(answer.changes(call)) as changes:
        async for change in changes:
            yield _frame_for(change)
    yield _frame("message_delta", delta=_ending(answer), usage=_usage(turn, answer))
    yield _frame("message_stop")


def _frame_for(change: Change) -> bytes:
    what, block, text = change
    if what == "open":
        return _frame("content_block_start", index=block.index, content_block=_block(block))
    if what == "close":
        return _frame("content_block_stop", index=block.index)
    kind, field = DELTAS[block.kind]
    return _frame("content_block_delta", index=block.index, delta={"type": kind, field: text})


def _frame(kind: str, **fields: Any) -> bytes:
    return frame({"type": kind, **fields}, kind)


def _message(turn: Turn, answer: Answer) -> Json:
    return {
        "id": f"msg_{secrets.token_hex(12)}",
        "type": "message",
        "role": "assistant",
        "model": turn.model.name,
        "content": [_block(block) for block in answer.blocks.all],
        **_ending(answer),
        "usage": _usage(turn, answer),
    }


def _block(block: Block) -> Json:
    if block.kind == "call":
        arguments = as_object(block.text) or {}  # a call that was cut off has none
        return {
            "type": "tool_use",
            "id": f"toolu_{block.id}",
            "name": block.name,
            "input": arguments,
        }
    if block.kind == "reasoning":
        return {"type": "thinking", "thinking": block.text, "signature": ""}
    return {"type": "text", "text": block.text}


def _ending(answer: Answer) -> Json:
    return {
        "stop_reason": answer.ending and STOP_REASONS[answer.ending],
        "stop_sequence": answer.stop,
    }


def _usage(turn: Turn, answer: Answer) -> Json:
    return {
        "input_tokens": len(turn.job.prompt) - answer.cached_tokens,
        "cache_read_input_tokens": answer.cached_tokens,
        "cache_creation_input_tokens": 0,
        "output_tokens": answer.tokens,
    }
