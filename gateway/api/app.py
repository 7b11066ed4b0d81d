"""The routes, and the life of the engine behind them."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from gateway.api import chat, completions, models, tokens
from gateway.api.body import UnknownFields
from gateway.api.call import Call, Services
from gateway.api.errors import error_response
from gateway.catalog.catalog import Catalog
from gateway.engine.engine import Engine
from gateway.errors import GenerationError, RequestError

Endpoint = Callable[[Call], Awaitable[Response]]

CLIENT_LEFT = 499  # nobody reads it, but the log shows it

# Served with and without /v1, since base URLs are written both ways.
OPENAI_ROUTES: list[tuple[str, str, Endpoint]] = [
    ("POST", "/chat/completions", chat.chat_completions),
    ("POST", "/completions", completions.completions),
    ("GET", "/models", models.list_models),
    ("GET", "/models/{name:path}", models.get_model),
]
OTHER_ROUTES: list[tuple[str, str, Endpoint]] = [
    ("GET", "/health", models.health),
    ("POST", "/tokenize", tokens.tokenize),
    ("POST", "/detokenize", tokens.detokenize),
    ("GET", "/tokenizer_info", tokens.tokenizer_info),
]


def create_app(catalog: Catalog) -> Starlette:
    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[dict[str, Services]]:
        engine = app.state.engine = Engine(catalog.budget)
        try:
            yield {"services": Services(catalog, engine, UnknownFields())}
        finally:
            await engine.close()

    versioned = [(method, f"/v1{path}", endpoint) for method, path, endpoint in OPENAI_ROUTES]
    return Starlette(
        routes=[_route(*entry) for entry in (*versioned, *OTHER_ROUTES, *OPENAI_ROUTES)],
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
