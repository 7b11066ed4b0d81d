"""`stateroom serve`: take the port, load the models, say what runs, and serve."""

import asyncio
import os
import secrets
import signal
import socket
import ssl
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import FrameType
from typing import cast

import uvicorn
from starlette.applications import Starlette

from backends.protocol import LoadError
from gateway.catalog.catalog import Catalog, load_catalog
from gateway.cli import process
from gateway.cli.example_command import example_command
from gateway.cli.garbage import Collector
from gateway.cli.open_files import connections_that_fit
from gateway.cli.status_line import loading_status
from gateway.engine.engine import Engine
from gateway.errors import GenerationError
from gateway.http.access import AccessPolicy
from gateway.http.app import create_app
from gateway.http.protocol import LimitedProtocol
from gateway.http.services import services_of
from gateway.settings import Access, Limits, ModelEntry, Settings

GRACE_SECONDS = 5
BACKLOG = 2048


class Server(uvicorn.Server):
    """On shutdown, requests get a few seconds to finish, and then an error."""

    def __init__(
        self,
        app: Starlette,
        limits: Limits,
        certfile: Path | None = None,
        keyfile: Path | None = None,
    ) -> None:
        config = uvicorn.Config(
            app,
            http=cast("type[LimitedProtocol]", partial(LimitedProtocol, limits, {})),
            log_config=None,
            access_log=False,
            ws="none",
            lifespan="on",
            backlog=BACKLOG,
            timeout_graceful_shutdown=GRACE_SECONDS + 2,
            ssl_certfile=certfile,
            ssl_keyfile=keyfile,
        )
        super().__init__(config)
        self._app = app
        self.url = ""
        self.collector: Collector | None = None  # only where the process is the server's own

    @property
    def engine(self) -> Engine:
        return services_of(self._app).engine

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        if self.should_exit and sig == signal.SIGINT:  # a second Ctrl-C does not wait
            os._exit(process.INTERRUPTED)
        super().handle_exit(sig, frame)

    async def on_tick(self, counter: int) -> bool:
        if self.engine.has_died:
            self.should_exit = True
        if self.collector:
            self.collector.collect_if_due(services_of(self._app).in_flight.entries)
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        reason = GenerationError("The server is shutting down.", status=503)
        asyncio.get_running_loop().call_later(GRACE_SECONDS, self.engine.abort, reason)
        await super().shutdown(sockets)


def serve(models: Sequence[ModelEntry], settings: Settings) -> None:
    # What can be refused at once comes first, so that nobody waits for a download to learn of it.
    AccessPolicy(settings)
    _check_files(settings)
    connections = connections_that_fit(settings.max_connections)
    settings = settings.model_copy(update={"max_connections": connections})
    with _listen(settings.host, settings.port) as listener:
        with loading_status(models, settings):
            catalog = load_catalog(models, settings)
        scheme = "https" if settings.ssl_certfile else "http"
        url = _url(settings.host, listener, scheme)
        lines = [
            *describe(catalog),
            f"Serving on {url}. Open it in a browser, or try:",
            f"  {example_command(url, catalog)}",
        ]
        try:
            print("\n".join(lines), flush=True)
        except OSError:  # nobody reads it, which is no reason not to serve
            process.discard_output()
        server = Server(create_app(catalog), settings, settings.ssl_certfile, settings.ssl_keyfile)
        server.collector = Collector()
        # uvicorn passes Ctrl-C on once it has shut down, and a load's thread may still be running.
        with process.exiting_at_once_on_ctrl_c():
            server.run([listener])
    if server.engine.device_lost:
        raise SystemExit("stateroom: The device failed, and only a new process can use it again")
    if server.engine.has_died:
        raise SystemExit(f"stateroom: {server.engine.failure}")


def private_settings(settings: Settings) -> Settings:
    """A command's private server answers that command alone, however `serve` is configured."""
    access = Access(api_key=[secrets.token_hex(16)])
    # Its key is new each time, so what it left on disk could never be found again.
    return settings.model_copy(update=access.model_dump() | {"prefix_folder": None})


@contextmanager
def private_server(catalog: Catalog) -> Iterator[Server]:
    """A server on a free loopback port, in a thread of this process."""
    server = Server(create_app(catalog), catalog.settings)
    with _listen("127.0.0.1", 0) as listener:
        server.url = _url("127.0.0.1", listener)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        while thread.is_alive() and not server.started:
            thread.join(0.005)
        try:
            yield server
        finally:
            server.should_exit = True
            thread.join()


def describe(catalog: Catalog) -> list[str]:
    lines = [f"Backend: {catalog.hardware.kind} ({catalog.hardware.reason})"]
    for model in catalog.models:
        info = model.info
        cache = ", 8-bit cache" if info.quantised_cache else ""
        lines.append(
            f"{model.name}: {info.backend} backend, {info.precision} weights, "
            f"computed in {info.dtype}, context {model.context}{cache}"
        )
    if waiting := [entry.name for entry in catalog.entries if not entry.model]:
        lines.append(f"Loaded on first use: {', '.join(waiting)}")
    return lines


def _check_files(settings: Settings) -> None:
    if settings.ssl_keyfile and not settings.ssl_certfile:
        raise LoadError("--ssl-keyfile needs --ssl-certfile")
    try:
        if settings.ssl_certfile:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(
                settings.ssl_certfile, settings.ssl_keyfile
            )
    except OSError as fault:
        raise LoadError(
            f"Cannot use the TLS certificate {settings.ssl_certfile} and its key: {fault}"
        ) from fault
    try:
        if settings.trace:
            settings.trace.write_text("")
    except OSError as fault:
        raise LoadError(f"Cannot write the trace {settings.trace}: {fault.strerror}") from fault


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=BACKLOG)
    except OSError as fault:
        cause = "no such host"  # the resolver's codes are negative, and have no `strerror`
        if fault.errno and fault.errno > 0:
            cause = os.strerror(fault.errno)
        raise LoadError(
            f"Cannot listen on {host}:{port}: {cause}. Choose another --port or --host."
        ) from fault


def _url(host: str, listener: socket.socket, scheme: str = "http") -> str:
    if listener.family == socket.AF_INET6:
        host = f"[{host}]"
    port = listener.getsockname()[1]
    return f"{scheme}://{host}:{port}"
