"""The route that only the page calls. It is no part of the API, and may change with the page."""

import asyncio
from functools import partial

from pydantic import Field
from starlette.responses import Response

from gateway.dialects.shared.schema import Schema
from gateway.errors import RequestError
from gateway.http.route import Route
from gateway.http.services import ServerContext

MOST_TEXTS = 1000
MOST_CHARACTERS = 1_000_000
MOST_BODIES = 4  # in memory at once, since --max-queue does not count these requests


class MarkdownBody(Schema):
    texts: list[str] = Field(max_length=MOST_TEXTS)


def markdown_route() -> Route:
    endpoint = partial(_render, asyncio.Semaphore(MOST_BODIES))
    return Route("/page/markdown", "Replies as blocks", endpoint, MarkdownBody, is_for_page=True)


async def _render(bodies: asyncio.Semaphore, context: ServerContext) -> Response:
    async with bodies:
        body = await context.body.json(MarkdownBody)
        if sum(map(len, body.texts)) > MOST_CHARACTERS:
            raise RequestError(f"texts: they have over {MOST_CHARACTERS} characters.", "texts")
        context.inference.check_wanted()
        blocks = await context.services.markdown_renderer.render(body.texts)
    return Response(blocks, media_type="application/json")
