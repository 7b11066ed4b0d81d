"""Plans and runs one HTTP request's work on the engine, for as long as its client is connected."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Coroutine
from contextlib import AsyncExitStack, aclosing
from dataclasses import replace
from functools import partial
from typing import Any, ParamSpec, TypeVar, cast

from anyio import to_thread
from starlette.responses import Response

from gateway.catalog.model import EmbeddingModel, Model
from gateway.dialects.shared.context import RequestBody
from gateway.dialects.shared.stream_encoder import StreamEncoder
from gateway.http.connection import Connection, cancel_and_wait
from gateway.http.metrics import RequestMetrics
from gateway.http.request_log import LogEntry
from gateway.http.services import Services
from gateway.http.streaming import ReplyStream
from gateway.prompt.prompt import Conversation
from gateway.requests.attachments import read_attachments
from gateway.requests.embedding import EmbeddingBatch, Embeddings, embed
from gateway.requests.events import Event
from gateway.requests.joined_reply import JoinedReply
from gateway.requests.plan import Plan, plan
from gateway.requests.request import GenerationRequest, Input, InputT_co
from gateway.requests.stream import stream_events
from gateway.requests.timings import Timings
from gateway.requests.usage import Usage

Params = ParamSpec("Params")
ResultT = TypeVar("ResultT")


class HttpInference:
    def __init__(
        self,
        connection: Connection,
        log_entry: LogEntry,
        body: RequestBody,
        services: Services,
        tenant: str,
        timings: Timings,
        after_response: AsyncExitStack,
    ) -> None:
        self._connection = connection
        self._log_entry = log_entry
        self._body = body
        self._services = services
        self._tenant = tenant
        self._timings = timings
        self._after_response = after_response

    def check_wanted(self) -> None:
        self._connection.check_open()
        self._services.engine.check_running()

    async def in_thread(
        self, work: Callable[Params, ResultT], *args: Params.args, **kwargs: Params.kwargs
    ) -> ResultT:
        call = partial(work, *args, **kwargs)
        running = asyncio.create_task(to_thread.run_sync(call, abandon_on_cancel=True))
        self._after_response.push_async_callback(self._await_thread, running)
        return await self._connection.wait_for(running)

    async def plan(
        self, model: Model, decode: Callable[[], GenerationRequest[InputT_co]]
    ) -> Plan[InputT_co]:
        def decode_and_plan() -> Plan[InputT_co]:
            request = decode()
            left_out: list[str] = []
            if isinstance(request.input, Conversation):
                conversation, left_out = self.read_attachments(request.input, model)
                request = replace(request, input=cast("InputT_co", conversation))
            warnings = [*self._body.warnings, *left_out, *request.warnings]
            request = replace(request, warnings=warnings)
            detector = self._services.language_detector
            return plan(request, model, self._tenant, detector, self.check_wanted)

        planned = await self.in_thread(decode_and_plan)
        self._log_entry.usage = planned.usage
        return planned

    def read_attachments(
        self, conversation: Conversation, model: Model
    ) -> tuple[Conversation, list[str]]:
        reader = self._services.picture_reader
        return read_attachments(conversation, model, reader, self._tenant, self.check_wanted)

    async def stream(
        self, planning: Coroutine[None, None, Plan[InputT_co]], encoder: StreamEncoder[InputT_co]
    ) -> Response:
        task = asyncio.create_task(planning)
        self._after_response.push_async_callback(cancel_and_wait, task)
        stream = ReplyStream(task, encoder, self._services, self._events, self._log_entry)
        await stream.hold_status()
        return stream.wire_format.response(stream.writes(), self._services.settings.stall_timeout)

    async def whole(self, plan: Plan[Input]) -> JoinedReply:
        return await self._connection.while_open(self._join(plan))

    async def embed(
        self, model: EmbeddingModel, tokenize: Callable[[], EmbeddingBatch]
    ) -> Embeddings:
        batch = await self.in_thread(tokenize)
        usage = Usage.of_embeddings([len(each.ids) for each in batch.inputs])
        self._log_entry.usage = usage
        try:
            return await self._connection.while_open(
                embed(model, batch, self._services.engine, usage)
            )
        finally:
            usage.count_remaining_prompts(self._metrics())

    async def _await_thread(self, running: asyncio.Task[Any]) -> None:
        """Until it ends, the request keeps its place in the queue, so threads cannot pile up."""
        if not running.done():
            ends = [running, self._services.engine.stopped]
            await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
        await cancel_and_wait(running)

    def _events(self, plan: Plan[Input]) -> AsyncGenerator[Event | None]:
        return stream_events(plan, self._services.engine, self._metrics(), self._timings)

    def _metrics(self) -> RequestMetrics:
        return RequestMetrics(self._services.metrics, self._log_entry.model, self._timings)

    async def _join(self, plan: Plan[Input]) -> JoinedReply:
        reply = JoinedReply()
        async with aclosing(self._events(plan)) as events:
            async for event in events:
                if event is not None:
                    reply.add(event)
        return reply
