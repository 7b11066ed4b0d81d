"""`stateroom serve`: take the port, load the models, say what runs, and serve."""

import asyncio
import logging
import os
import socket
from collections.abc import Sequence

import uvicorn
from sse_starlette.sse import AppStatus
from starlette.applications import Starlette

from backends.protocol import LoadError
from gateway.api.app import create_app
from gateway.catalog.catalog import Catalog, load_catalog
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

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        reason = GenerationError("The server is shutting down.", status=503)
        asyncio.get_running_loop().call_later(GRACE_SECONDS, self._app.state.engine.abort, reason)
        await super().shutdown(sockets)


def serve(names: Sequence[str], settings: Settings) -> None:
    logging.basicConfig(format="%(levelname)s %(message)s", level=logging.WARNING)
    for package in ("gateway", "backends"):
        logging.getLogger(package).setLevel(logging.INFO)
    # The port comes first, so that nobody waits for a download to learn that it is taken.
    with _listen(settings.host, settings.port) as listener:
        catalog = load_catalog(names, settings)
        print(_banner(catalog, settings.host, listener.getsockname()[1]), flush=True)
        Server(create_app(catalog)).run([listener])


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=BACKLOG)
    except OSError as fault:
        cause = os.strerror(fault.errno) if fault.errno and fault.errno > 0 else "no such host"
        raise LoadError(
            f"Cannot listen on {host}:{port}: {cause}. Choose another --port or --host."
        ) from fault


def _banner(catalog: Catalog, host: str, port: int) -> str:
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    lines = [
        f"{model.name}: {model.backend.info.backend} backend, {model.backend.info.precision}, "
        f"context {model.context}"
        for model in catalog.models
    ]
    example = '{"messages": [{"role": "user", "content": "Hello"}]}'
    lines += [f"Serving on {url}. Try:", f"  curl {url}/v1/chat/completions -d '{example}'"]
    return "\n".join(lines)
