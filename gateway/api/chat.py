"""/v1/chat/completions"""

from collections.abc import Sequence

from starlette.responses import Response

from gateway.api.call import Call
from gateway.api.chat_body import ChatBody
from gateway.api.choices import Choices, Json
from gateway.api.turn import Answer, Turn, plan_turn
from gateway.engine.job import Delta, Token
from gateway.reply.blocks import Block, Change


async def chat_completions(call: Call) -> Response:
    body = await call.body(ChatBody)
    model = await call.model(body.model)

    def plan() -> Turn:
        limit, logprobs = body.token_limit(), body.alternatives()
        return plan_turn(model, body, body.conversation(), "messages", limit, logprobs=logprobs)

    turn = await call.prepare(plan)
    jobs = body.choices_of(turn.job)
    return await Choices(call, model, jobs, [ChatWriter(turn) for _ in jobs]).response(body)


class ChatWriter:
    id_prefix = "chatcmpl-"
    whole_object = "chat.completion"
    chunk_object = "chat.completion.chunk"

    def __init__(self, turn: Turn) -> None:
        self._job = turn.job
        self._answer = Answer(turn)

    def whole(self, reply: Delta) -> Json:
        list(self._answer.add(reply))
        blocks = self._answer.blocks
        calls, reasoning = [_call(block) for block in blocks.calls], blocks.text("reasoning")
        content = blocks.text("content") or (None if calls else "")
        message: Json = {"role": "assistant", "content": content, "refusal": None}
        message |= {"reasoning_content": reasoning} if reasoning else {}
        message |= {"tool_calls": calls} if calls else {}
        return {
            "message": message,
            "logprobs": self._logprobs(reply.tokens),
            "finish_reason": self._finish(),
        }

    def opening(self) -> list[Json]:
        return [_chunk({"role": "assistant", "content": ""})]

    def chunks(self, delta: Delta) -> list[Json]:
        chunks = [
            _chunk(part) for change in self._answer.add(delta) if (part := self._part(change))
        ]
        logprobs = self._logprobs(delta.tokens)
        if logprobs and logprobs["content"]:
            chunks = chunks or [_chunk({"content": ""})]
            chunks[0]["logprobs"] = logprobs
        return [*chunks, _chunk({}, finish=self._finish())] if delta.finish else chunks

    def _part(self, change: Change) -> Json | None:
        what, block, text = change
        if block.kind != "call":
            return (
                {"content" if block.kind == "content" else "reasoning_content": text}
                if text
                else None
            )
        call = _call(block) if what == "open" else {"function": {"arguments": text}}
        return (
            None
            if what == "close"
            else {"tool_calls": [{"index": len(self._answer.blocks.calls) - 1, **call}]}
        )

    def _finish(self) -> str:
        return {"calls": "tool_calls", "length": "length"}.get(self._answer.ending or "", "stop")

    def _logprobs(self, tokens: Sequence[Token]) -> Json | None:
        if self._job.logprobs is None:
            return None
        choices = [token.choice for token in tokens if not token.ends_reply]
        content = [
            self._entry(choice.token, choice.logprob)
            | {"top_logprobs": [self._entry(*other) for other in choice.alternatives]}
            for choice in choices
        ]
        return {"content": content, "refusal": None}

    def _entry(self, token: int, logprob: float | None) -> Json:
        piece = self._job.vocabulary.piece(token)
        return {"token": piece.decode(errors="replace"), "logprob": logprob, "bytes": list(piece)}


def _call(block: Block) -> Json:
    function = {"name": block.name, "arguments": block.text}
    return {"id": f"call_{block.id}", "type": "function", "function": function}


def _chunk(delta: Json, finish: str | None = None) -> Json:
    return {"delta": delta, "logprobs": None, "finish_reason": finish}
