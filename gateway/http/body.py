"""Reads a request's body once, within the limits. Parsing and validation run off the event loop."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request

from gateway.dialects.shared.schema import SchemaT, validate
from gateway.errors import RequestError, quoted
from gateway.http.body_parsing import BodyParser, FormFields, is_multipart
from gateway.http.form_values import typed
from gateway.http.limits import check_content, check_limit
from gateway.settings import Limits

log = logging.getLogger(__name__)

MAX_UNKNOWN_FIELDS = 256  # clients choose the names, so there must be an end to them
QUICK_TO_JOIN = 2**20  # bytes; from here on, `join` gives up the GIL


class UnknownFieldLog:
    """Logs each unknown field's name once in the life of the server."""

    def __init__(self) -> None:
        self._seen: set[str] = set()

    def add(self, names: Iterable[str]) -> None:
        for name in map(quoted, names):
            if name not in self._seen and len(self._seen) < MAX_UNKNOWN_FIELDS:
                self._seen.add(name)
                log.warning("Ignoring the unknown request field %s", name)


class BodyReader:
    def __init__(
        self,
        request: Request,
        limits: Limits,
        unknown_fields: UnknownFieldLog,
        *,
        reads_query: bool = False,
    ) -> None:
        self._request = request
        self._limits = limits
        self._unknown_fields = unknown_fields
        self._reads_query = reads_query
        self._spelled: set[str] = set()  # the fields that came from a form or the query
        self._from_query: set[str] = set()
        self._raw: bytes | None = None
        self._content: object = None
        self._parser = BodyParser(limits)
        self._overruled: list[str] = []

    @property
    def warnings(self) -> Sequence[str]:
        return [*self._parser.warnings, *dict.fromkeys(self._overruled)]

    @property
    def declared_size(self) -> int | None:
        """None if the body comes in chunks."""
        if "transfer-encoding" in self._request.headers:
            return None
        length = self._request.headers.get("content-length", "0").lstrip("0") or "0"
        return int(length) if length.isdecimal() else None

    @asynccontextmanager
    async def within_timeout(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(self._limits.body_timeout):
                yield
        except TimeoutError:
            message = "The body did not arrive within --body-timeout."
            raise RequestError(message, status=408) from None

    async def raw(self) -> bytes:
        if self._raw is None:
            self._raw = await self._receive()
        return self._raw

    async def json(self, schema: type[SchemaT]) -> SchemaT:
        """The content type is not consulted: `curl -d` sends JSON as a form."""
        raw = await self.raw()
        if is_multipart(self._request.headers) and raw.startswith(b"--"):
            raise RequestError("This route takes JSON, not a multipart form.")
        return await run_in_threadpool(lambda: self._validate(schema, self._parser.json(raw)))

    async def json_or_form(self, schema: type[SchemaT]) -> SchemaT:
        content = await self.unvalidated()
        if isinstance(content, dict) and self._spelled:
            content = await run_in_threadpool(typed, schema, content, self._spelled, self._parser)
        return await run_in_threadpool(self._validate, schema, content)

    async def unvalidated(self) -> object:
        if self._content is None:
            query = await self._query()
            content = await self._parse(may_be_empty=bool(query))
            if isinstance(content, FormFields):
                self._spelled.update(content)
            if isinstance(content, dict):
                content = self._with_query(content, query)
            self._content = content
        return self._content

    def check_limit(self, setting: str, amount: int, param: str) -> None:
        check_limit(self._limits, setting, amount, param)

    async def _query(self) -> FormFields:
        if not self._reads_query:
            return FormFields()
        try:
            return self._parser.form(self._request.scope["query_string"])
        except RequestError as fault:
            if not await self.raw():
                raise RequestError("The query is not in UTF-8.") from fault
            self._overruled.append("The query is not applied: it is not in UTF-8.")
            return FormFields()

    async def _parse(self, *, may_be_empty: bool) -> object:
        raw = await self.raw()
        if may_be_empty and not raw:
            return {}
        headers = self._request.headers
        if is_multipart(headers):
            return await run_in_threadpool(self._parser.multipart, headers["content-type"], raw)
        return await run_in_threadpool(self._parser.json_or_form, raw)

    def _with_query(
        self, content: dict[str, object], query: dict[str, object]
    ) -> dict[str, object]:
        for name, value in query.items():
            if content.get(name) is None:
                content[name] = value
                self._spelled.add(name)
                self._from_query.add(name)
            elif name != "api_key" and str(content[name]) != str(value):
                self._overruled.append(
                    f"{quoted(name)} in the query is not applied: the body has it."
                )
        return content

    async def _receive(self) -> bytes:
        self._check_size(self.declared_size or 0)
        chunks = []
        size = 0
        async with self.within_timeout():
            async for chunk in self._request.stream():
                chunks.append(chunk)
                size += len(chunk)
                self._check_size(size)
        if size < QUICK_TO_JOIN:
            return b"".join(chunks)
        return await run_in_threadpool(b"".join, chunks)

    def _check_size(self, size: int) -> None:
        check_limit(self._limits, "max_body_size", size, None, status=413)

    def _validate(self, schema: type[SchemaT], content: object) -> SchemaT:
        check_content(self._limits, content, schema.input_limit)
        body = validate(schema, content)
        # After a bare & in the query, the rest of a user's text is a name, so those are not logged.
        unknown = list(body.model_extra or ())
        self._unknown_fields.add(name for name in unknown if name not in self._from_query)
        if unknown and not self._raw:
            self._overruled.append(
                f"{quoted(unknown[0])} in the query is no field. In a text, write & as %26."
            )
        self._overruled += [
            f"{name} is not applied: it means {first}, which has another value."
            for name, first in body.overruled_names()
        ]
        return body
