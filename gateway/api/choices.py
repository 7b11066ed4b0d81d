"""The envelope that chat and completions share: a list of choices, whole or as chunks."""

import secrets
import time
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from starlette.responses import JSONResponse, Response

from gateway.api.call import Call
from gateway.api.generation import GenerationBody
from gateway.api.sse import DONE, Frames, event_stream, frame
from gateway.api.usage import Usage
from gateway.catalog.model import Model
from gateway.engine.job import Delta, Job

Json = dict[str, Any]


class ChoiceWriter(Protocol):
    """Writes one choice in a dialect's form, without its index."""

    id_prefix: str
    whole_object: str
    chunk_object: str

    def whole(self, reply: Delta) -> Json: ...

    def opening(self) -> list[Json]:
        """Chunks to send before the model has said anything."""

    def chunks(self, delta: Delta) -> list[Json]: ...


class Choices:
    def __init__(
        self, call: Call, model: Model, jobs: Sequence[Job], writers: Sequence[ChoiceWriter]
    ) -> None:
        self._call, self._jobs, self._writers = call, jobs, writers
        self._usage = Usage(jobs)
        self.amend: Callable[[Json], Json] = dict  # sees the reply, or each chunk, last
        self._envelope = {
            "id": writers[0].id_prefix + secrets.token_hex(12),
            "created": int(time.time()),
            "model": model.name,
            "system_fingerprint": model.fingerprint,
        }
        if jobs[0].replays:
            self._envelope["seed"] = jobs[0].seed

    async def response(self, body: GenerationBody) -> Response:
        if body.stream:
            options = body.stream_options
            return event_stream(self._frames(options.include_usage, options.continuous_usage_stats))
        return JSONResponse(self.amend(await self._whole()))

    async def _whole(self) -> Json:
        choices = []
        for index, reply in enumerate(await self._call.replies(self._jobs)):
            self._usage.add(index, reply)
            choices.append({"index": index, **self._writers[index].whole(reply)})
        kind = self._writers[0].whole_object
        whole = {**self._envelope, "object": kind, "choices": choices, "usage": self._counts()}
        return whole | self._usage.warnings()

    async def _frames(self, final_usage: bool, running_usage: bool) -> Frames:
        envelope = {**self._envelope, "object": self._writers[0].chunk_object}

        def chunks(index: int, choices: list[Json]) -> bytes:
            usage: Json = {"usage": None} if final_usage else {}
            if running_usage:
                usage = {"usage": self._counts()}
            whole = {**envelope, **usage, **self._usage.warnings()}
            return b"".join(
                frame(self.amend({**whole, "choices": [{"index": index, **choice}]}))
                for choice in choices
            )

        if opening := b"".join(chunks(i, w.opening()) for i, w in enumerate(self._writers)):
            yield opening
        async with self._call.deltas(self._jobs) as deltas:
            async for index, delta in deltas:
                self._usage.add(index, delta)
                if written := chunks(index, self._writers[index].chunks(delta)):
                    yield written
        if final_usage:
            yield frame(self.amend({**envelope, "choices": [], "usage": self._counts()}))
        yield DONE

    def _counts(self) -> Json:
        usage = self._usage
        return {
            "prompt_tokens": usage.prompt,
            "completion_tokens": usage.generated,
            "total_tokens": usage.prompt + usage.generated,
            "prompt_tokens_details": {"cached_tokens": usage.cached},
        }
