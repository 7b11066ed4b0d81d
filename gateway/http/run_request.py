"""Plans and runs one HTTP request's work on the engine, for as long as its client is connected."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing
from typing import TypeVar

from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from gateway.catalog.model import EmbeddingModel, Model
from gateway.dialects.shared.stream_encoder import StreamEncoder
from gateway.http.metrics import RequestMetrics
from gateway.http.request_log import log_entry_of
from gateway.http.services import Services
from gateway.http.sse import sse_response
from gateway.requests.embedding import Embeddings, embed, tokenize_inputs
from gateway.requests.events import Event
from gateway.requests.joined_reply import JoinedReply
from gateway.requests.plan import Plan, plan
from gateway.requests.request import GenerationRequest, Input, InputT_co
from gateway.requests.stream import stream_events

ResultT = TypeVar("ResultT")


class HttpInference:
    def __init__(self, request: Request, services: Services, tenant: str, routed_at: float) -> None:
        self._request = request
        self._services = services
        self._tenant = tenant
        self._routed_at = routed_at

    async def plan(
        self, model: Model, decode: Callable[[], GenerationRequest[InputT_co]]
    ) -> Plan[InputT_co]:
        detector = self._services.language_detector
        return await run_in_threadpool(lambda: plan(decode(), model, self._tenant, detector))

    def stream(self, plan: Plan[Input], encoder: StreamEncoder) -> Response:
        return sse_response(self._events(plan), encoder, self._services.settings.stall_timeout)

    async def whole(self, plan: Plan[Input]) -> JoinedReply:
        return await self._while_connected(self._join(plan))

    async def embed(self, model: EmbeddingModel, texts: Sequence[str]) -> Embeddings:
        inputs = await run_in_threadpool(tokenize_inputs, model, texts)
        return await self._while_connected(embed(model, inputs, self._services.engine))

    def _events(self, plan: Plan[Input]) -> AsyncGenerator[Event]:
        log_entry = log_entry_of(self._request.scope)
        log_entry.usage = plan.usage
        metrics = RequestMetrics(self._services.metrics, log_entry.model, self._routed_at)
        return stream_events(plan, self._services.engine, metrics)

    async def _join(self, plan: Plan[Input]) -> JoinedReply:
        reply = JoinedReply()
        async with aclosing(self._events(plan)) as events:
            async for event in events:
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
