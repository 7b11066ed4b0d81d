"""Takes a routed request to its endpoint, past the API key and the queue's limit.

The request holds its place in the queue, and its model, until the response has been sent.
"""

from contextlib import AsyncExitStack

from sse_starlette.sse import SendTimeoutError
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from gateway.errors import RequestError
from gateway.http.access import AccessPolicy, keys_in_headers
from gateway.http.body import BodyReader
from gateway.http.connection import Connection
from gateway.http.errors import set_error_encoder
from gateway.http.key_search import possible_keys, seems_to_have
from gateway.http.leases import ModelLeases
from gateway.http.request_log import log_entry_of
from gateway.http.route import Endpoint, Route
from gateway.http.run_request import HttpInference
from gateway.http.services import ServerContext, services_of
from gateway.requests.timings import Timings

SMALL_BODY = 2**16  # bytes; up to this, parsing one costs next to nothing


class Dispatcher:
    """The ASGI app of one route."""

    def __init__(self, route: Route, access: AccessPolicy) -> None:
        self._route = route
        self._access = access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        set_error_encoder(scope, self._route.encode_error)
        log_entry_of(scope).route = self._route.path
        connection = Connection(receive, services_of(scope["app"]).engine)
        request = Request(scope, connection.receive)
        async with AsyncExitStack() as after_response:
            after_response.callback(connection.close)
            try:
                response = await self._respond(request, connection, after_response)
                connection.check_open()
                await response(scope, connection.receive, send)
            except* (ClientDisconnect, SendTimeoutError):
                pass  # nobody is left to tell

    async def _respond(
        self, request: Request, connection: Connection, after_response: AsyncExitStack
    ) -> Response:
        timings = Timings()
        services = services_of(request.app)
        body = BodyReader(
            request, services.settings, services.unknown_fields, reads_query=self._route.reads_query
        )
        tenant = await self._authenticate(request, body)
        log_entry = log_entry_of(request.scope)
        log_entry.is_quiet = self._route.is_for_page
        if self._route.method == "POST" and not self._route.is_for_page:
            services.engine.check_running()
            after_response.enter_context(services.queue.slot())
            after_response.enter_context(services.in_flight.tracking(log_entry, tenant))

        inference = HttpInference(
            connection, log_entry, body, services, tenant, timings, after_response
        )
        models = ModelLeases(
            services,
            connection,
            after_response,
            log_entry,
            timings,
            is_from_another_site=self._access.is_from_another_site(request.headers),
        )
        context = ServerContext(
            tenant=tenant,
            base_url=str(request.base_url),
            path_params=request.path_params,
            query_params=request.query_params,
            headers=request.headers,
            body=body,
            models=models,
            inference=inference,
            timings=timings,
            language_detector=services.language_detector,
            services=services,
        )
        endpoint = await self._select_dialect(request, body)
        return await endpoint(context)

    async def _authenticate(self, request: Request, body: BodyReader) -> str:
        """Returns the tenant."""
        if self._route.api_key == "none":
            return ""
        tenant = self._access.tenant(keys_in_headers(request.headers))
        if tenant is None and self._route.api_key == "header or field":
            tenant = await self._tenant_by_field(request, body)
        if tenant is None:
            raise RequestError("A valid API key is needed.", code="invalid_api_key", status=401)
        return tenant

    async def _tenant_by_field(self, request: Request, body: BodyReader) -> str | None:
        if tenant := self._access.tenant([request.query_params.get("api_key")]):
            return tenant
        if not await self._is_worth_parsing(request, body):
            return None
        try:
            content = await body.unvalidated()
        except RequestError:
            return None  # without a key, the answer is 401 whatever the body is
        await self._select_dialect(request, body)  # so that a 401 is in the caller's dialect
        return self._access.tenant([content.get("api_key")] if isinstance(content, dict) else [])

    async def _is_worth_parsing(self, request: Request, body: BodyReader) -> bool:
        """A stranger's large body is only searched, and few are held at a time.

        One that is too large or too slow is refused as such.
        """
        if body.declared_size is not None and body.declared_size <= SMALL_BODY:
            await body.raw()
            return True
        async with body.within_timeout(), services_of(request.app).keyless_bodies:
            raw = await body.raw()
            if len(raw) <= SMALL_BODY:
                return True
            keys = await run_in_threadpool(possible_keys, raw, request.headers)
            if self._access.tenant(keys) is not None:
                return True
            second = self._route.second_dialect
            if second is not None and await run_in_threadpool(seems_to_have, raw, second.own_field):
                set_error_encoder(request.scope, second.encode_error)
        return False

    async def _select_dialect(self, request: Request, body: BodyReader) -> Endpoint:
        """Returns the dialect's endpoint, and gives later errors the dialect's shape."""
        second = self._route.second_dialect
        if second and second.recognises(await body.unvalidated()):
            set_error_encoder(request.scope, second.encode_error)
            return second.endpoint
        return self._route.endpoint
