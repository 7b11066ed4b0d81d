"""One HTTP call, with the parts of the server that a dialect needs to answer it."""

import asyncio
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect, Request

from gateway.api import limits
from gateway.api.body import (
    Body,
    UnknownFields,
    form_fields,
    parse_json,
    parse_json_or_form,
    validate,
)
from gateway.api.edge import Record
from gateway.api.metrics import Metrics
from gateway.api.response_store import ResponseStore
from gateway.catalog.catalog import Catalog, Entry
from gateway.catalog.loaded_models import LoadedModels
from gateway.catalog.model import EmbeddingModel, Model
from gateway.engine.engine import Engine
from gateway.engine.job import Delta, Job, joined
from gateway.errors import RequestError
from gateway.translation.languages import Detector

Result = TypeVar("Result")
Kind = TypeVar("Kind", Model, EmbeddingModel)


@dataclass
class Services:
    catalog: Catalog
    engine: Engine
    loaded_models: LoadedModels
    metrics: Metrics
    responses: ResponseStore
    unknown_fields: UnknownFields = field(default_factory=UnknownFields)
    detector: Detector = field(default_factory=Detector)
    in_flight: int = 0  # requests that count against the queue's limit


class Call:
    def __init__(self, request: Request, services: Services, leases: AsyncExitStack) -> None:
        """`leases` is closed when the response has been sent."""
        self.request, self.services, self._leases = request, services, leases
        self.catalog, self.engine, self.settings = (
            services.catalog,
            services.engine,
            services.catalog.settings,
        )
        self.record: Record = request.scope["stateroom.record"]
        self.tenant = ""
        self._began = time.perf_counter()
        self._raw: bytes | None = None

    async def body(self, schema: type[Body]) -> Body:
        """The content type is not consulted: `curl -d` sends JSON as a form."""
        raw = await self.raw()
        return await self.prepare(lambda: self._validated(schema, parse_json(raw)))

    async def json_or_form(self) -> Any:
        raw = await self.raw()
        if self.request.headers.get("content-type", "").startswith("multipart/"):
            return await _multipart(self.request.headers, raw)
        return await self.prepare(lambda: parse_json_or_form(raw))

    async def validate(self, schema: type[Body], content: Any) -> Body:
        return await self.prepare(lambda: self._validated(schema, content))

    def limit(self, name: str, amount: int, param: str) -> None:
        limits.check(self.settings, name, amount, param)

    async def model(self, name: str | None) -> Model:
        return await self._lease(self.catalog.find(name), Model)

    async def translator(self, name: str | None) -> Model:
        return await self._lease(self.catalog.translator(name), Model)

    async def embedding_model(self, name: str | None) -> EmbeddingModel:
        return await self._lease(self.catalog.find(name, ["embedding"]), EmbeddingModel)

    async def prepare(self, work: Callable[[], Result]) -> Result:
        """Runs work that grows with the request, off the event loop."""
        return await run_in_threadpool(work)

    def deltas(self, jobs: Sequence[Job]) -> aclosing[AsyncGenerator[tuple[int, Delta]]]:
        return aclosing(self._measured([replace(job, tenant=self.tenant) for job in jobs]))

    async def replies(self, jobs: Sequence[Job]) -> list[Delta]:
        """Each job's stream, joined."""
        streams: list[list[Delta]] = [[] for _ in jobs]

        async def collect() -> None:
            async with self.deltas(jobs) as deltas:
                async for index, delta in deltas:
                    streams[index].append(delta)

        await self.while_connected(collect())
        return [joined(stream) for stream in streams]

    async def exhaust(self, steps: AsyncGenerator[Any]) -> None:
        """Runs a stream to its end, for a client that wants only the whole."""

        async def run() -> None:
            async with aclosing(steps):
                async for _ in steps:
                    pass

        await self.while_connected(run())

    async def while_connected(self, work: Awaitable[Result]) -> Result:
        """The server does not cancel an endpoint when its client leaves, so this watches."""
        working = asyncio.ensure_future(work)
        watching = asyncio.ensure_future(self._disconnect())
        try:
            await asyncio.wait([working, watching], return_when=asyncio.FIRST_COMPLETED)
            if not working.done():
                raise ClientDisconnect
            return working.result()
        finally:
            working.cancel()
            watching.cancel()

    async def raw(self) -> bytes:
        if self._raw is not None:
            return self._raw
        declared, received = self.request.headers.get("content-length", ""), bytearray()
        limits.check(
            self.settings,
            "max_body_size",
            int(declared) if declared.isdecimal() else 0,
            None,
            status=413,
        )
        try:
            async with asyncio.timeout(self.settings.body_timeout):
                async for chunk in self.request.stream():
                    received += chunk
                    limits.check(self.settings, "max_body_size", len(received), None, status=413)
        except TimeoutError:
            raise RequestError(
                "The body did not arrive within --body-timeout.", status=408
            ) from None
        self._raw = bytes(received)
        return self._raw

    def _validated(self, schema: type[Body], content: Any) -> Body:
        limits.check_content(self.settings, content, schema.input_limit)
        body = validate(schema, content)
        self.services.unknown_fields.note(body.model_extra or ())
        return body

    async def _lease(self, entry: Entry, kind: type[Kind]) -> Kind:
        self.record.model = entry.name
        model = await self._leases.enter_async_context(self.services.loaded_models.using(entry))
        if not isinstance(model, kind):
            raise RequestError(f"{entry.name} is a model for {entry.kind}.", "model")
        return model

    async def _measured(self, jobs: Sequence[Job]) -> AsyncGenerator[tuple[int, Delta]]:
        metrics, record, latest = self.services.metrics, self.record, dict[int, float]()
        generated, gaps = (
            metrics.generated_tokens.labels(record.model),
            metrics.token_gap.labels(record.model),
        )
        async with aclosing(self.engine.generate(jobs)) as deltas:
            async for index, delta in deltas:
                now = time.perf_counter()
                if index in latest:
                    gaps.observe(now - latest[index])
                elif jobs[index].choice == 0:
                    metrics.first_token.labels(record.model).observe(now - self._began)
                    metrics.prompt_tokens.labels(record.model).inc(len(jobs[index].prompt))
                    metrics.cached_tokens.labels(record.model).inc(delta.cached_tokens)
                    metrics.cache_hits.labels(record.model).inc(delta.cached_tokens > 0)
                    record.prompt_tokens += len(jobs[index].prompt)
                    record.cached_tokens += delta.cached_tokens
                latest[index] = now
                generated.inc(len(delta.tokens))
                record.completion_tokens += len(delta.tokens)
                yield index, delta

    async def _disconnect(self) -> None:
        while (await self.request.receive())["type"] != "http.disconnect":
            pass


async def _multipart(headers: Headers, raw: bytes) -> dict[str, Any]:
    async def once() -> AsyncGenerator[bytes]:
        yield raw

    try:
        form = await MultiPartParser(headers, once(), max_files=0, max_part_size=len(raw)).parse()
    except (MultiPartException, ValueError) as fault:
        raise RequestError("The body is not a multipart form of text fields.") from fault
    return form_fields(form.multi_items())
