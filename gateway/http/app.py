"""The ASGI application: the routes behind their guards, and the life of the engine."""

import asyncio
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

from sse_starlette.sse import AppStatus
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware

from gateway.catalog.catalog import Catalog
from gateway.catalog.loaded_models import LoadedModels
from gateway.engine.engine import Engine
from gateway.engine.trace import tracing
from gateway.errors import GenerationError, RequestError
from gateway.http.access import AccessPolicy
from gateway.http.body import UnknownFieldLog
from gateway.http.errors import error_response
from gateway.http.metrics import Metrics
from gateway.http.middleware import RequestMiddleware
from gateway.http.monitoring import gauges
from gateway.http.queue_limit import QueueLimit
from gateway.http.router import OtherRoutes, routes_at_start
from gateway.http.services import Services
from gateway.pictures.reader import PictureReader
from gateway.translation.languages import Detector

MOST_KEYLESS_BODIES = 2


def create_app(catalog: Catalog) -> Starlette:
    access = AccessPolicy(catalog.settings)
    metrics = Metrics()
    AppStatus.enable_automatic_graceful_drain = False  # it would end streams as if all were well

    app = Starlette(
        routes=routes_at_start(access),
        middleware=[Middleware(RequestMiddleware, access, metrics)],
        exception_handlers={
            RequestError: error_response,
            GenerationError: error_response,
            HTTPException: error_response,
        },
        lifespan=partial(_lifespan, catalog, metrics),
    )
    app.router.default = OtherRoutes(catalog.settings, access)
    app.router.redirect_slashes = False  # only the whole table knows that no route has the slash
    return app


@asynccontextmanager
async def _lifespan(catalog: Catalog, metrics: Metrics, app: Starlette) -> AsyncIterator[None]:
    settings = catalog.settings
    async with AsyncExitStack() as on_shutdown:
        tracer = on_shutdown.enter_context(tracing(settings.trace))
        engine = Engine(catalog.limits, tracer)
        on_shutdown.push_async_callback(engine.close)
        stream_threads = ThreadPoolExecutor(settings.max_queue, "streams")
        on_shutdown.callback(stream_threads.shutdown, wait=False)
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
            stream_threads=stream_threads,
            keyless_bodies=asyncio.Semaphore(MOST_KEYLESS_BODIES),
        )
        app.state.services = services
        on_shutdown.callback(services.markdown_renderer.close)
        for gauge in gauges(services):
            metrics.add_gauge(gauge.name, gauge.description, gauge.read)
        expiry = asyncio.create_task(services.loaded_models.expire())
        on_shutdown.callback(expiry.cancel)
        yield
