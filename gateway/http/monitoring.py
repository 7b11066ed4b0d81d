"""GET /health, /status and /metrics, and the gauges that the last two share."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import psutil
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.responses import JSONResponse, Response

from gateway.catalog.load import Load
from gateway.dialects.openai.models import encode_model
from gateway.dialects.shared.schema import JsonObject
from gateway.http.services import ServerContext, Services


@dataclass(frozen=True)
class Gauge:
    name: str
    description: str
    read: Callable[[], float]


def gauges(services: Services) -> list[Gauge]:
    """The only place where the server looks into the scheduler."""
    scheduler = services.engine.scheduler
    pool = scheduler.memory.pool
    catalog = services.catalog

    def generators(*, is_open: bool) -> int:
        # A copy, since the device thread changes the list.
        return sum(bool(generator.cache) == is_open for generator in list(scheduler.generators))

    def weight_bytes() -> int:
        return sum(entry.size for entry in catalog.entries if entry.model)

    return [
        Gauge(
            "requests_in_flight",
            "Requests that are running or waiting.",
            lambda: services.queue.in_flight,
        ),
        Gauge(
            "requests_waiting_for_model",
            "Requests whose model is not loaded yet.",
            lambda: sum(entry.waits_for_model for entry in services.in_flight.entries),
        ),
        Gauge("generators_running", "Choices that hold a cache.", lambda: generators(is_open=True)),
        Gauge("generators_queued", "Choices that wait for one.", lambda: generators(is_open=False)),
        Gauge("leased_cache_bytes", "Memory of the pages in use.", lambda: pool.leased_bytes),
        Gauge("prefix_cache_bytes", "Memory of the cached prefixes.", lambda: pool.idle_bytes),
        Gauge(
            "cache_budget_bytes", "Memory that all caches may take.", lambda: catalog.limits.memory
        ),
        Gauge("weight_bytes", "Memory of the loaded weights.", weight_bytes),
    ]


async def health(context: ServerContext) -> Response:
    context.services.engine.check_running()
    return JSONResponse({"status": "ok"})


async def status(context: ServerContext) -> Response:
    services = context.services
    report = {
        "models": [encode_model(entry) for entry in services.catalog.entries],
        "resident_bytes": psutil.Process().memory_info().rss,
        "generated_tokens": services.metrics.total_generated_tokens(),
        "uptime_seconds": round(time.monotonic() - services.started_at, 3),
        **{gauge.name: gauge.read() for gauge in gauges(services)},
        "loading": _encode_load(services.loaded_models.current_load),
        "requests": services.in_flight.progress(context.tenant),
    }
    return JSONResponse(report)


def _encode_load(load: Load | None) -> JsonObject | None:
    if load is None:
        return None
    return {"model": load.name, "step": load.step, "seconds": round(load.seconds, 3)}


async def metrics(context: ServerContext) -> Response:
    exposition = generate_latest(context.services.metrics.registry)
    return Response(exposition, media_type=CONTENT_TYPE_LATEST)
