"""/v1/responses"""

import secrets
import time
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing
from itertools import count
from typing import Any

import pydantic_core
from starlette.responses import JSONResponse, Response

from gateway.api.call import Call
from gateway.api.responses_body import FREE_TEXT, NAMESPACE_MARK, ResponsesBody, joined_turns
from gateway.api.sse import Frames, event_stream, frame
from gateway.api.turn import Answer, Turn, plan_turn
from gateway.errors import GenerationError, RequestError
from gateway.prompt.prompt import Conversation, Message, ToolCall
from gateway.reply.blocks import Block, Change
from gateway.reply.formats import as_object

Json = dict[str, Any]


async def create_response(call: Call) -> Response:
    body = await call.body(ResponsesBody)
    model = await call.model(body.model)
    earlier: Sequence[Message] = ()
    if body.previous_response_id:
        earlier = call.services.responses.get(
            call.tenant, body.previous_response_id, "previous_response_id"
        ).messages

    def plan() -> _Response:
        messages = [*earlier, *body.messages()]
        if not messages:
            raise RequestError("input: there is nothing to respond to.", "input")
        system = [Message("system", body.instructions)] if body.instructions else []  # never stored
        conversation = Conversation(
            system + messages,
            "reply",
            body.reasoning.effort,
            body.chat_template_kwargs,
            body.expectation(),
        )
        turn = plan_turn(model, body, conversation, "input", body.max_output_tokens)
        return _Response(call, body, turn, messages)

    response = await call.prepare(plan)
    if body.stream:
        return event_stream(response.frames(), response.failure)
    await call.exhaust(response.events())
    return JSONResponse(response.snapshot())


async def get_response(call: Call) -> Response:
    stored = call.services.responses.get(call.tenant, call.request.path_params["id"], "response_id")
    return Response(stored.body, media_type="application/json")


class _Response:
    def __init__(
        self, call: Call, body: ResponsesBody, turn: Turn, messages: list[Message]
    ) -> None:
        self._call, self._body, self._turn, self._messages = call, body, turn, messages
        self._answer = Answer(turn)
        self._id, self._created = f"resp_{secrets.token_hex(16)}", int(time.time())
        self._sequence = count()
        self._free_text = {
            tool.name for tool in turn.expected.tools if tool.parameters is FREE_TEXT
        }

    async def frames(self) -> Frames:
        async with aclosing(self.events()) as events:
            async for kind, fields in events:
                yield self._frame(kind, fields)

    def failure(self, fault: GenerationError) -> bytes:
        """Codex reads `response.failed`; the SDKs raise only on an event with an `error`."""
        error = {"code": "server_error", "message": str(fault)}
        failed = self.snapshot() | {"status": "failed", "error": error}
        notice = {**error, "param": None, "error": error}
        return self._frame("response.failed", {"response": failed}) + self._frame("error", notice)

    async def events(self) -> AsyncGenerator[tuple[str, Json]]:
        for kind in ("response.created", "response.in_progress"):
            yield kind, {"response": self.snapshot()}
        async with aclosing(self._answer.changes(self._call)) as changes:
            async for change in changes:
                for kind, fields in self._events_for(change):
                    yield f"response.{kind}", {"output_index": change[1].index, **fields}
        final = self.snapshot()
        if self._body.store:
            said = joined_turns([_as_message(block) for block in self._answer.blocks.all])
            self._call.services.responses.put(
                self._call.tenant, self._id, self._messages + said, pydantic_core.to_json(final)
            )
        yield f"response.{final['status']}", {"response": final}

    def snapshot(self) -> Json:
        body, answer, job = self._body, self._answer, self._turn.job
        status = {None: "in_progress", "length": "incomplete"}.get(answer.ending, "completed")
        usage = {
            "input_tokens": len(job.prompt),
            "input_tokens_details": {
                "cached_tokens": answer.cached_tokens,
                "cache_write_tokens": 0,
            },
            "output_tokens": answer.tokens,
            "output_tokens_details": {"reasoning_tokens": answer.reasoning_tokens},
            "total_tokens": len(job.prompt) + answer.tokens,
        }
        return {
            "id": self._id,
            "object": "response",
            "created_at": self._created,
            "model": self._turn.model.name,
            "status": status,
            "error": None,
            "incomplete_details": {"reason": "max_output_tokens"}
            if status == "incomplete"
            else None,
            "output": [self._item(block) for block in answer.blocks.all],
            "instructions": body.instructions or None,
            "previous_response_id": body.previous_response_id,
            "max_output_tokens": body.max_output_tokens,
            "temperature": job.sampling.temperature,
            "top_p": job.sampling.top_p,
            "tools": body.tools,
            "tool_choice": body.tool_choice,
            "parallel_tool_calls": body.parallel_tool_calls,
            "text": {
                "format": {"type": "text"}
                | body.text.format.model_dump(by_alias=True, exclude_unset=True)
            },
            "metadata": body.metadata,
            **({"usage": usage} if answer.ending else {}),
        }

    def _events_for(self, change: Change) -> Iterator[tuple[str, Json]]:
        what, block, text = change
        item = self._item(block)
        place = {"item_id": item["id"]} | ({} if block.kind == "call" else {"content_index": 0})
        if item["type"] == "message":
            place["logprobs"] = []
        stem = {
            "content": "output_text",
            "reasoning": "reasoning_text",
            "call": "function_call_arguments",
        }[block.kind]
        streams = (
            item["type"] != "custom_tool_call"
        )  # its input is known only when its JSON is whole
        if what == "open":
            emptied: Json = {} if block.kind == "call" else {"content": []}
            yield "output_item.added", {"item": item | emptied | {"status": "in_progress"}}
            if block.kind != "call":
                yield "content_part.added", {**place, "part": item["content"][0]}
        elif what == "grow" and streams:
            yield f"{stem}.delta", {**place, "delta": text}
        elif what == "close":
            if block.kind != "call":
                yield f"{stem}.done", {**place, "text": block.text}
                yield "content_part.done", {**place, "part": item["content"][0]}
            elif streams:
                yield f"{stem}.done", {**place, "name": item["name"], "arguments": block.text}
            yield "output_item.done", {"item": item}

    def _item(self, block: Block) -> Json:
        cut = self._answer.ending == "length" and block is self._answer.blocks.all[-1]
        status = {"status": "incomplete" if cut else "completed"}
        if block.kind == "reasoning":
            content: Json = {"type": "reasoning_text", "text": block.text}
            return {
                "type": "reasoning",
                "id": f"rs_{block.id}",
                "summary": [],
                "content": [content],
                **status,
            }
        if block.kind == "content":
            content = {"type": "output_text", "text": block.text, "annotations": [], "logprobs": []}
            return {
                "type": "message",
                "id": f"msg_{block.id}",
                "role": "assistant",
                "content": [content],
                **status,
            }
        space, _, name = block.name.rpartition(NAMESPACE_MARK)
        call = {"id": f"fc_{block.id}", "call_id": f"call_{block.id}", "name": name, **status}
        call |= {"namespace": space} if space else {}
        if block.name in self._free_text:
            return {
                "type": "custom_tool_call",
                "input": (as_object(block.text) or {}).get("input", ""),
                **call,
            }
        return {"type": "function_call", "arguments": block.text, **call}

    def _frame(self, kind: str, fields: Json) -> bytes:
        return frame({"type": kind, "sequence_number": next(self._sequence), **fields}, kind)


def _as_message(block: Block) -> Message:
    if block.kind == "call":
        return Message(
            "assistant", "", calls=[ToolCall(f"call_{block.id}", block.name, block.text)]
        )
    if block.kind == "reasoning":
        return Message("assistant", "", reasoning=block.text)
    return Message("assistant", block.text)
