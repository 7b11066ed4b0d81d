"""What all requests share. It exists from the app's start-up to its shutdown."""

import asyncio
import time
from concurrent.futures import Executor
from dataclasses import dataclass, field

from starlette.applications import Starlette

from gateway.catalog.catalog import Catalog
from gateway.catalog.loaded_models import LoadedModels
from gateway.dialects.shared.context import Context
from gateway.engine.engine import Engine
from gateway.http.body import UnknownFieldLog
from gateway.http.in_flight import RequestsInFlight
from gateway.http.metrics import Metrics
from gateway.http.queue_limit import QueueLimit
from gateway.pictures.reader import PictureReader
from gateway.settings import Settings
from gateway.translation.languages import Detector
from gateway.web.markdown.renderer import MarkdownRenderer


@dataclass(frozen=True)
class Services:
    settings: Settings
    catalog: Catalog
    engine: Engine
    loaded_models: LoadedModels
    metrics: Metrics
    queue: QueueLimit
    unknown_fields: UnknownFieldLog
    language_detector: Detector
    picture_reader: PictureReader
    stream_threads: Executor  # enough that no stream's event waits for another's work
    keyless_bodies: asyncio.Semaphore  # for large ones, until their `api_key` is found
    in_flight: RequestsInFlight = field(default_factory=RequestsInFlight)
    markdown_renderer: MarkdownRenderer = field(default_factory=MarkdownRenderer)
    started_at: float = field(default_factory=time.monotonic)


@dataclass(frozen=True)
class ServerContext(Context):
    """The server's own endpoints see the services. A dialect's are typed to see only `Context`."""

    services: Services


def services_of(app: Starlette) -> Services:
    services: Services = app.state.services
    return services
