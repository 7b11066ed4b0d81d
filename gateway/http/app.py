"""The ASGI application: the routes behind their guards, and the life of the engine."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path

from sse_starlette.sse import AppStatus
from starlette import routing
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response

from gateway.catalog.catalog import Catalog
from gateway.catalog.loaded_models import LoadedModels
from gateway.engine.engine import Engine
from gateway.engine.trace import tracing
from gateway.errors import GenerationError, RequestError
from gateway.http.access import AccessPolicy
from gateway.http.body import UnknownFieldLog
from gateway.http.dispatch import Dispatcher
from gateway.http.errors import error_response
from gateway.http.metrics import Metrics
from gateway.http.middleware import RequestMiddleware
from gateway.http.monitoring import gauges
from gateway.http.ollama_routes import answer_to_probe
from gateway.http.openapi import openapi_route
from gateway.http.queue_limit import QueueLimit
from gateway.http.request_log import log_entry_of
from gateway.http.routes import api_routes, without_version
from gateway.http.services import Services
from gateway.pictures.reader import PictureReader
from gateway.translation.languages import Detector
from gateway.web.page import file_response, page_files


def create_app(catalog: Catalog) -> Starlette:
    access = AccessPolicy(catalog.settings)
    metrics = Metrics()
    AppStatus.enable_automatic_graceful_drain = False  # it would end streams as if all were well

    documented = api_routes(catalog.settings)
    # The first route that matches wins, so /completions keeps its own endpoint.
    routes = [
        routing.Route(route.path, Dispatcher(route, access), methods=[route.method])
        for route in (*documented, *without_version(documented), openapi_route(documented))
    ]
    routes += [_page_route(path, file) for path, file in page_files().items()]
    return Starlette(
        routes=routes,
        middleware=[Middleware(RequestMiddleware, access, metrics)],
        exception_handlers={
            RequestError: error_response,
            GenerationError: error_response,
            HTTPException: error_response,
        },
        lifespan=partial(_lifespan, catalog, metrics),
    )


@asynccontextmanager
async def _lifespan(catalog: Catalog, metrics: Metrics, app: Starlette) -> AsyncIterator[None]:
    settings = catalog.settings
    async with AsyncExitStack() as on_shutdown:
        tracer = on_shutdown.enter_context(tracing(settings.trace))
        engine = Engine(catalog.limits, tracer)
        on_shutdown.push_async_callback(engine.close)
        services = Services(
            settings=settings,
            catalog=catalog,
            engine=engine,
            loaded_models=LoadedModels(catalog, engine),
            metrics=metrics,
            queue=QueueLimit(settings.max_queue),
            unknown_fields=UnknownFieldLog(),
            language_detector=Detector(),
            picture_reader=PictureReader(settings),
        )
        app.state.services = services
        for gauge in gauges(services):
            metrics.add_gauge(gauge.name, gauge.description, gauge.read)
        expiry = asyncio.create_task(services.loaded_models.expire())
        on_shutdown.callback(expiry.cancel)
        yield


def _page_route(path: str, file: Path) -> routing.Route:
    """The page's files hold no secret, so they need no key."""

    async def endpoint(request: Request) -> Response:
        log_entry_of(request.scope).route = path
        return answer_to_probe(request) or file_response(file)

    return routing.Route(path, endpoint)
