"""From a path to its endpoint. A start does not wait for the dialects that may never be called."""

import asyncio
from collections.abc import Iterable
from pathlib import Path

from starlette import routing
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from gateway.http.access import AccessPolicy
from gateway.http.dispatch import Dispatcher
from gateway.http.first_routes import FIRST_ROUTES
from gateway.http.ollama_probe import answer_to_probe
from gateway.http.request_log import log_entry_of
from gateway.http.route import Route
from gateway.settings import Limits
from gateway.web.page import file_response, page_files


def routes_at_start(access: AccessPolicy) -> list[routing.Route]:
    return _with_the_page(FIRST_ROUTES, access)


class OtherRoutes:
    """The ASGI app for every other path. Its first request imports the rest of the API."""

    def __init__(self, limits: Limits, access: AccessPolicy) -> None:
        self._limits = limits
        self._access = access
        self._router: routing.Router | None = None
        self._building = asyncio.Lock()  # some routes share a store, so there must be one set

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with self._building:
            if self._router is None:
                self._router = await run_in_threadpool(self._build)
        await self._router(scope, receive, send)

    def _build(self) -> routing.Router:
        from gateway.http.routes import all_routes

        return routing.Router(_with_the_page(all_routes(self._limits), self._access))


def _with_the_page(routes: Iterable[Route], access: AccessPolicy) -> list[routing.Route]:
    api = [
        routing.Route(route.path, Dispatcher(route, access), methods=[route.method])
        for route in routes
    ]
    return api + [_page_route(path, file) for path, file in page_files().items()]


def _page_route(path: str, file: Path) -> routing.Route:
    """The page's files hold no secret, so they need no key."""

    async def endpoint(request: Request) -> Response:
        log_entry = log_entry_of(request.scope)
        log_entry.route = path
        log_entry.is_quiet = path != "/"
        return answer_to_probe(request) or file_response(file)

    return routing.Route(path, endpoint)
