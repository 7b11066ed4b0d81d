"""One HTTP call, with the parts of the server that a dialect needs to answer it."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any, TypeVar

from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request

from gateway.api.body import (
    Body,
    UnknownFields,
    form_fields,
    parse_json,
    parse_json_or_form,
    validate,
)
from gateway.catalog.catalog import Catalog
from gateway.engine.engine import Engine
from gateway.engine.job import Delta, Job, joined
from gateway.translation.languages import Detector

Result = TypeVar("Result")


@dataclass(frozen=True)
class Services:
    catalog: Catalog
    engine: Engine
    unknown_fields: UnknownFields = field(default_factory=UnknownFields)
    detector: Detector = field(default_factory=Detector)


class Call:
    def __init__(self, request: Request) -> None:
        self.request = request
        self._services: Services = request.state.services
        self.catalog = self._services.catalog
        self.engine = self._services.engine
        self.detector = self._services.detector

    async def body(self, schema: type[Body]) -> Body:
        """The content type is not consulted: `curl -d` sends JSON as a form."""
        raw = await self.request.body()
        return self._noted(await self.prepare(lambda: validate(schema, parse_json(raw))))

    async def json_or_form(self) -> Any:
        raw = await self.request.body()
        if not self.request.headers.get("content-type", "").startswith("multipart/"):
            return await self.prepare(lambda: parse_json_or_form(raw))
        async with self.request.form(max_files=0, max_part_size=len(raw)) as form:
            return form_fields(form.multi_items())

    async def validate(self, schema: type[Body], content: Any) -> Body:
        return self._noted(await self.prepare(lambda: validate(schema, content)))

    def _noted(self, body: Body) -> Body:
        self._services.unknown_fields.note(body.model_extra or ())
        return body

    async def prepare(self, work: Callable[[], Result]) -> Result:
        """Runs work that grows with the request, off the event loop."""
        return await run_in_threadpool(work)

    def deltas(self, jobs: Sequence[Job]) -> aclosing[AsyncGenerator[tuple[int, Delta]]]:
        return aclosing(self.engine.generate(jobs))

    async def replies(self, jobs: Sequence[Job]) -> list[Delta]:
        """Each job's stream, joined."""

        async def collect() -> list[Delta]:
            streams: list[list[Delta]] = [[] for _ in jobs]
            async with self.deltas(jobs) as deltas:
                async for index, delta in deltas:
                    streams[index].append(delta)
            return [joined(stream) for stream in streams]

        return await self.while_connected(collect())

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

    async def _disconnect(self) -> None:
        while (await self.request.receive())["type"] != "http.disconnect":
            pass
