"""Takes a routed request to its endpoint, past the API key and the queue's limit.

The request holds its place in the queue, and its model, until the response has been sent.
"""

from contextlib import AsyncExitStack

from sse_starlette.sse import SendTimeoutError
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from gateway.errors import RequestError
from gateway.http.access import AccessPolicy, keys_in_headers
from gateway.http.body import BodyReader
from gateway.http.connection import Connection
from gateway.http.errors import set_error_encoder
from gateway.http.leases import ModelLeases
from gateway.http.request_log import log_entry_of
from gateway.http.route import Endpoint, Route
from gateway.http.run_request import HttpInference
from gateway.http.services import ServerContext, services_of
from gateway.requests.timings import Timings


class Dispatcher:
    """The ASGI app of one route."""

    def __init__(self, route: Route, access: AccessPolicy) -> None:
        self._route = route
        self._access = access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        set_error_encoder(scope, self._route.encode_error)
        log_entry_of(scope).route = self._route.path
        connection = Connection(receive)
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
        if self._route.method == "POST":
            services.engine.check_running()
            after_response.enter_context(services.queue.slot())
            after_response.enter_context(services.in_flight.tracking(log_entry, tenant))

        inference = HttpInference(
            connection, log_entry, body, services, tenant, timings, after_response
        )
        context = ServerContext(
            tenant=tenant,
            base_url=str(request.base_url),
            path_params=request.path_params,
            query_params=request.query_params,
            headers=request.headers,
            body=body,
            models=ModelLeases(services, connection, after_response, log_entry, timings),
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
            tenant = self._access.tenant(await self._keys_in_fields(request, body))
        if tenant is None:
            raise RequestError("A valid API key is needed.", code="invalid_api_key", status=401)
        return tenant

    async def _keys_in_fields(self, request: Request, body: BodyReader) -> list[object]:
        keys: list[object] = [request.query_params.get("api_key")]
        await body.raw()  # a body that is too large or too slow is refused as such
        try:
            content = await body.unvalidated()
        except RequestError:
            return keys  # without a key, the answer is 401 whatever the body is
        if isinstance(content, dict):
            keys.append(content.get("api_key"))
        await self._select_dialect(request, body)  # so that a 401 is in the caller's dialect
        return keys

    async def _select_dialect(self, request: Request, body: BodyReader) -> Endpoint:
        """Returns the dialect's endpoint, and gives later errors the dialect's shape."""
        second = self._route.second_dialect
        if second and second.recognises(await body.unvalidated()):
            set_error_encoder(request.scope, second.encode_error)
            return second.endpoint
        return self._route.endpoint
