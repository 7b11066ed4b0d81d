"""/health, /status and /metrics"""

from collections.abc import Callable

import psutil
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.responses import JSONResponse, Response

from gateway.api.call import Call, Services
from gateway.api.models import card
from gateway.errors import GenerationError


def gauges(services: Services) -> dict[str, tuple[str, Callable[[], float]]]:
    scheduler, catalog = services.engine.scheduler, services.catalog

    def generators(*, is_open: bool) -> int:
        return sum(bool(generator.cache) == is_open for generator in list(scheduler.generators))

    return {
        "requests_in_flight": ("Requests that are running or waiting.", lambda: services.in_flight),
        "generators_running": ("Choices that hold a cache.", lambda: generators(is_open=True)),
        "generators_queued": ("Choices that wait for one.", lambda: generators(is_open=False)),
        "prefix_cache_bytes": (
            "Memory of the cached prefixes.",
            lambda: scheduler.caches.pool.idle_bytes,
        ),
        "cache_budget_bytes": ("Memory that all caches may take.", lambda: catalog.budget.memory),
        "weight_bytes": (
            "Memory of the loaded weights.",
            lambda: sum(e.size for e in catalog.entries if e.model),
        ),
    }


async def health(call: Call) -> Response:
    if failure := call.engine.failure:
        raise GenerationError(str(failure), failure.status)
    return JSONResponse({"status": "ok"})


async def status(call: Call) -> Response:
    return JSONResponse(
        {
            "models": [card(entry) for entry in call.catalog.entries],
            "resident_bytes": psutil.Process().memory_info().rss,
            "generated_tokens": int(call.services.metrics.generated_total()),
            **{name: read() for name, (_, read) in gauges(call.services).items()},
        }
    )


async def metrics(call: Call) -> Response:
    return Response(generate_latest(call.services.metrics.registry), media_type=CONTENT_TYPE_LATEST)
