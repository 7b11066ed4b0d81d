"""The routes, and the life of the engine behind them."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from gateway.api import chat, completions, libretranslate, models, tokens
from gateway.api.call import Call, Services
from gateway.api.errors import error_response
from gateway.catalog.catalog import Catalog
from gateway.engine.engine import Engine
from gateway.errors import GenerationError, RequestError

Endpoint = Callable[[Call], Awaitable[Response]]

CLIENT_LEFT = 499  # nobody reads it, but the log shows it

ROUTES: list[tuple[str, str, Endpoint]] = [
    ("POST", "/v1/chat/completions", chat.chat_completions),
    ("POST", "/v1/completions", completions.completions),
    ("GET", "/v1/models", models.list_models),
    ("GET", "/v1/models/{name:path}", models.get_model),
    ("POST", "/completions", completions.bare_completions),
    ("POST", "/translate", libretranslate.translate),
    ("POST", "/detect", libretranslate.detect),
    ("GET", "/languages", libretranslate.languages),
    ("POST", "/tokenize", tokens.tokenize),
    ("POST", "/detokenize", tokens.detokenize),
    ("GET", "/tokenizer_info", tokens.tokenizer_info),
    ("GET", "/health", models.health),
]


def create_app(catalog: Catalog) -> Starlette:
    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[dict[str, Services]]:
        engine = app.state.engine = Engine(catalog.budget)
        try:
            yield {"services": Services(catalog, engine)}
        finally:
            await engine.close()

    # Base URLs are written with and without /v1. The first route that matches wins.
    unversioned = [(m, path[3:], endpoint) for m, path, endpoint in ROUTES if path[:3] == "/v1"]
    return Starlette(
        routes=[_route(*entry) for entry in ROUTES + unversioned],
        exception_handlers=dict.fromkeys(
            (RequestError, GenerationError, HTTPException, Exception), error_response
        ),
        lifespan=lifespan,
    )


def _route(method: str, path: str, endpoint: Endpoint) -> Route:
    async def answer(request: Request) -> Response:
        try:
            return await endpoint(Call(request))
        except ClientDisconnect:
            return Response(status_code=CLIENT_LEFT)

    return Route(path, answer, methods=[method])
