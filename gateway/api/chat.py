"""/v1/chat/completions"""

from collections.abc import Sequence

from starlette.responses import Response

from gateway.api.call import Call
from gateway.api.chat_body import ChatBody
from gateway.api.choices import Choices, Json
from gateway.engine.job import Delta, Job, Token


async def chat_completions(call: Call) -> Response:
    body = await call.body(ChatBody)
    model = call.catalog.find(body.model)

    def plan() -> Job:
        return body.job(
            model,
            model.template.prompt(body.conversation()),
            "messages",
            body.token_limit(),
            logprobs=body.alternatives(),
            stops=model.template.stops,
        )

    jobs = body.choices_of(await call.prepare(plan))
    return await Choices(call, model, jobs, [ChatWriter(job) for job in jobs]).response(body)


class ChatWriter:
    id_prefix = "chatcmpl-"
    whole_object = "chat.completion"
    chunk_object = "chat.completion.chunk"

    def __init__(self, job: Job) -> None:
        self._job = job

    def whole(self, reply: Delta) -> Json:
        return {
            "message": {"role": "assistant", "content": reply.text, "refusal": None},
            "logprobs": self._logprobs(reply.tokens),
            "finish_reason": reply.finish,
        }

    def opening(self) -> list[Json]:
        return [_chunk({"role": "assistant", "content": ""})]

    def chunks(self, delta: Delta) -> list[Json]:
        chunks = []
        logprobs = self._logprobs(delta.tokens)
        if delta.text or (logprobs and logprobs["content"]):
            chunks.append(_chunk({"content": delta.text}, logprobs=logprobs))
        if delta.finish:
            chunks.append(_chunk({}, finish=delta.finish))
        return chunks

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


def _chunk(delta: Json, logprobs: Json | None = None, finish: str | None = None) -> Json:
    return {"delta": delta, "logprobs": logprobs, "finish_reason": finish}
