"""The same app as Ray Serve replicas. Ray does the placement, the restarts and the scaling."""

import os
from collections.abc import Mapping
from typing import Any

import ray
from ray import serve
from starlette.applications import Starlette

from gateway.catalog.catalog import load_catalog
from gateway.cli.logs import start_logging
from gateway.configuration import configure
from gateway.http.access import AccessPolicy
from gateway.http.app import create_app
from gateway.settings import Settings


@serve.ingress()
class Replica:
    def __init__(self, arguments: Mapping[str, Any]) -> None:
        flags = {name: value for name, value in arguments.items() if name != "models"}
        cores = ray.get_runtime_context().get_assigned_resources().get("CPU", 0)
        defaults = {"threads": max(1, int(cores))}
        # A response stored on one replica is unknown to the next, so none is stored on any.
        given = Settings.model_validate(defaults | flags | {"stored_responses": 0})
        models, settings = configure(arguments.get("models", []), given, os.environ)
        AccessPolicy(settings)  # refuses an open address before any model is loaded
        start_logging(settings.log_format, requests=True)
        self._app = create_app(load_catalog(models, settings))

    def __serve_build_asgi_app__(self) -> Starlette:
        return self._app

    def check_health(self) -> None:
        services = getattr(self._app.state, "services", None)  # absent before start-up
        if services and services.engine.failure:
            raise RuntimeError(str(services.engine.failure))


def build(arguments: Mapping[str, Any]) -> Any:
    """The `import_path` of a Serve config. Its `args` are settings, and `models`."""
    return application(arguments)


def application(arguments: Mapping[str, Any], **options: Any) -> Any:
    # Ray lets through more than our own queue takes, so that the 429 is ours.
    max_queue = int(arguments.get("max_queue", Settings().max_queue))
    options = {"name": "Stateroom", "max_ongoing_requests": 2 * max_queue, **options}
    deployment = serve.deployment(**options)(Replica)
    return deployment.bind(dict(arguments))
