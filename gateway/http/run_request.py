"""Plans and runs one HTTP request's work on the engine, for as long as its client is connected."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Sequence
from contextlib import AsyncExitStack, aclosing
from dataclasses import replace
from typing import TypeVar

from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from gateway.catalog.model import EmbeddingModel, Model
from gateway.dialects.shared.context import RequestBody
from gateway.dialects.shared.stream_encoder import StreamEncoder
from gateway.http.metrics import RequestMetrics
from gateway.http.request_log import log_entry_of
from gateway.http.services import Services
from gateway.http.streaming import ReplyStream
from gateway.requests.embedding import Embeddings, embed, tokenize_inputs
from gateway.requests.events import Event
from gateway.requests.joined_reply import JoinedReply
from gateway.requests.plan import Plan, plan
from gateway.requests.request import GenerationRequest, Input, InputT_co
from gateway.requests.stream import stream_events
from gateway.requests.timings import Timings

ResultT = TypeVar("ResultT")


class HttpInference:
    def __init__(
        self,
        request: Request,
        body: RequestBody,
        services: Services,
        tenant: str,
        timings: Timings,
        after_response: AsyncExitStack,
    ) -> None:
        self._request = request
        self._body = body
        self._services = services
        self._tenant = tenant
        self._timings = timings
        self._after_response = after_response

    async def plan(
        self, model: Model, decode: Callable[[], GenerationRequest[InputT_co]]
    ) -> Plan[InputT_co]:
        def decode_and_plan() -> Plan[InputT_co]:
            request = decode()
            request = replace(request, warnings=[*self._body.warnings, *request.warnings])
            return plan(request, model, self._tenant, self._services.language_detector)

        return await run_in_threadpool(decode_and_plan)

    async def stream(
        self, planning: Coroutine[None, None, Plan[InputT_co]], encoder: StreamEncoder[InputT_co]
    ) -> Response:
        task = asyncio.create_task(planning)
        self._after_response.callback(task.cancel)
        stream = ReplyStream(task, encoder, self._services.engine, self._events)
        await stream.hold_status()
        return stream.wire_format.response(stream.writes(), self._services.settings.stall_timeout)

    async def whole(self, plan: Plan[Input]) -> JoinedReply:
        return await self._while_connected(self._join(plan))

    async def embed(
        self, model: EmbeddingModel, texts: Sequence[str], *, truncate: bool = False
    ) -> Embeddings:
        inputs = await run_in_threadpool(tokenize_inputs, model, texts, truncate=truncate)
        return await self._while_connected(embed(model, inputs, self._services.engine))

    def _events(self, plan: Plan[Input]) -> AsyncGenerator[Event | None]:
        log_entry = log_entry_of(self._request.scope)
        log_entry.usage = plan.usage
        metrics = RequestMetrics(self._services.metrics, log_entry.model, self._timings)
        return stream_events(plan, self._services.engine, metrics, self._timings)

    async def _join(self, plan: Plan[Input]) -> JoinedReply:
        reply = JoinedReply()
        async with aclosing(self._events(plan)) as events:
            async for event in events:
                if event is not None:
                    reply.add(event)
        return reply

    async def _while_connected(self, work: Awaitable[ResultT]) -> ResultT:
        """The server does not cancel an endpoint when its client leaves, so this watches."""
        working = asyncio.ensure_future(work)
        watching = asyncio.ensure_future(self._wait_for_disconnect())
        try:
            await asyncio.wait([working, watching], return_when=asyncio.FIRST_COMPLETED)
            if not working.done():
                raise ClientDisconnect
            return working.result()
        finally:
            working.cancel()
            watching.cancel()

    async def _wait_for_disconnect(self) -> None:
        while True:
            message = await self._request.receive()
            if message["type"] == "http.disconnect":
                return
