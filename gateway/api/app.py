"""The application: the routes behind their guards, and the life of the engine."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any

from sse_starlette import EventSourceResponse
from sse_starlette.sse import AppStatus, SendTimeoutError
from starlette import routing
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive, Scope, Send

from gateway.api import operations
from gateway.api.access import Gate, keys_in
from gateway.api.call import Call, Services
from gateway.api.edge import Edge
from gateway.api.errors import error_response, plain_error
from gateway.api.libretranslate import is_libre
from gateway.api.metrics import Metrics
from gateway.api.openapi import openapi
from gateway.api.response_store import ResponseStore
from gateway.api.routes import ROUTES, UNVERSIONED, Route
from gateway.catalog.catalog import Catalog
from gateway.catalog.loaded_models import LoadedModels
from gateway.engine.engine import Engine
from gateway.engine.trace import tracing
from gateway.errors import GenerationError, RequestError
from gateway.web.page import page_routes


def create_app(catalog: Catalog) -> Starlette:
    settings, metrics, gate = catalog.settings, Metrics(), Gate(catalog.settings)
    AppStatus.enable_automatic_graceful_drain = False  # it ends streams as if all were well

    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            engine = Engine(catalog.budget, stack.enter_context(tracing(settings.trace)))
            stack.push_async_callback(engine.close)
            loaded_models, store = (
                LoadedModels(catalog, engine),
                ResponseStore(settings.stored_responses),
            )
            app.state.services = Services(catalog, engine, loaded_models, metrics, store)
            for name, (text, read) in operations.gauges(app.state.services).items():
                metrics.gauge(name, text).set_function(read)
            if settings.keep_alive:
                stack.callback(
                    asyncio.create_task(loaded_models.expire(settings.keep_alive)).cancel
                )
            yield

    routes = [*ROUTES, *UNVERSIONED, Route("/openapi.json", "This API", openapi)]
    app = Starlette(
        routes=[
            *(routing.Route(r.path, Guarded(r, gate), methods=[r.method]) for r in routes),
            *page_routes(),
        ],
        middleware=[Middleware(Edge, gate, metrics)],
        exception_handlers=dict.fromkeys(
            (RequestError, GenerationError, HTTPException), error_response
        ),
        lifespan=lifespan,
    )
    return app


class Guarded:
    """A route's endpoint, behind the key and the queue's limit."""

    def __init__(self, route: Route, gate: Gate) -> None:
        self._route, self._gate = route, gate

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["stateroom.error_shape"] = self._route.error_shape
        async with AsyncExitStack() as leases:
            call = Call(Request(scope, receive), scope["app"].state.services, leases)
            call.record.route = self._route.path
            try:
                await self._admit(call, leases)
                response = await self._route.endpoint(call)
                if isinstance(response, EventSourceResponse):
                    response.send_timeout = call.settings.stall_timeout
                await response(scope, receive, send)
            except* (ClientDisconnect, SendTimeoutError):
                pass

    async def _admit(self, call: Call, leases: AsyncExitStack) -> None:
        services, offered = call.services, list[Any](keys_in(call.request.headers))
        if self._route.key == "header or field" and self._gate.tenant(offered) is None:
            offered += await self._keys_in_fields(call)
        tenant = "" if self._route.key == "none" else self._gate.tenant(offered)
        if tenant is None:
            raise RequestError("A valid API key is needed.", code="invalid_api_key", status=401)
        call.tenant = tenant
        if self._route.method == "GET":
            return
        if failure := call.engine.failure:
            raise GenerationError(str(failure), failure.status)
        if services.in_flight >= call.settings.max_queue:
            raise RequestError(
                "The queue is full; try again shortly.", code="queue_full", status=429
            )
        services.in_flight += 1
        leases.callback(lambda: setattr(services, "in_flight", services.in_flight - 1))

    async def _keys_in_fields(self, call: Call) -> list[Any]:
        keys: list[Any] = [call.request.query_params.get("api_key")]
        await call.raw()
        with suppress(RequestError):  # without a key, the answer is 401 whatever the body is
            content = await call.json_or_form()
            keys.append(content.get("api_key") if isinstance(content, dict) else None)
            if is_libre(content):
                call.request.scope["stateroom.error_shape"] = plain_error
        return keys
