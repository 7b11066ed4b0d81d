"""`stateroom serve`: take the port, load the models, say what runs, and serve."""

import asyncio
import os
import socket
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import uvicorn
from sse_starlette.sse import AppStatus
from starlette.applications import Starlette

from backends.protocol import LoadError
from gateway.api.app import create_app
from gateway.catalog.catalog import Catalog, load_catalog
from gateway.engine.engine import Engine
from gateway.errors import GenerationError
from gateway.settings import Settings

GRACE_SECONDS = 5
BACKLOG = 2048


class Server(uvicorn.Server):
    """On shutdown, requests get a few seconds to finish, and then an error."""

    def __init__(self, app: Starlette) -> None:
        AppStatus.enable_automatic_graceful_drain = False  # it ends streams as if all were well
        config = uvicorn.Config(
            app,
            log_config=None,
            access_log=False,
            ws="none",
            backlog=BACKLOG,
            timeout_graceful_shutdown=GRACE_SECONDS + 2,
        )
        super().__init__(config)
        self._app = app
        self.url = ""

    @property
    def engine(self) -> Engine:
        engine: Engine = self._app.state.engine
        return engine

    async def on_tick(self, counter: int) -> bool:
        self.should_exit |= self.engine.device_lost
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        reason = GenerationError("The server is shutting down.", status=503)
        asyncio.get_running_loop().call_later(GRACE_SECONDS, self.engine.abort, reason)
        await super().shutdown(sockets)


def serve(names: Sequence[str], settings: Settings) -> None:
    # The port comes first, so that nobody waits for a download to learn that it is taken.
    with _listen(settings.host, settings.port) as listener:
        catalog = load_catalog(names, settings)
        url = _url(settings.host, listener)
        example = '{"messages": [{"role": "user", "content": "Hello"}]}'
        curl = f"  curl {url}/v1/chat/completions -d '{example}'"
        print(*describe(catalog), f"Serving on {url}. Try:", curl, sep="\n", flush=True)
        server = Server(create_app(catalog))
        server.run([listener])
    if server.engine.device_lost:
        raise SystemExit("stateroom: The device failed, and only a new process can use it again")


@contextmanager
def private_server(catalog: Catalog) -> Iterator[Server]:
    """A server on a free loopback port, in a thread of this process."""
    server = Server(create_app(catalog))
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
        info = model.backend.info
        lines.append(
            f"{model.name}: {info.backend} backend, {info.precision} weights, "
            f"computed in {info.dtype}, context {model.context}"
        )
    return lines


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=BACKLOG)
    except OSError as fault:
        cause = os.strerror(fault.errno) if fault.errno and fault.errno > 0 else "no such host"
        raise LoadError(
            f"Cannot listen on {host}:{port}: {cause}. Choose another --port or --host."
        ) from fault


def _url(host: str, listener: socket.socket) -> str:
    return f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
