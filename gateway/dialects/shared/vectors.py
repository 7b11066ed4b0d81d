"""Vectors as JSON. Python's own encoder would take longer over them than a small model does."""

import base64
from collections.abc import Iterable

import pydantic_core
from starlette.responses import Response

from gateway.dialects.shared.schema import JsonObject
from gateway.requests.embedding import Vector


def as_base64(vector: Vector) -> str:
    return base64.b64encode(vector.astype("<f4", copy=False).tobytes()).decode()


def response_with_list(fields: JsonObject, name: str, items: Iterable[object]) -> Response:
    """The items are encoded one by one, so that the event loop gets the GIL in between."""
    head = pydantic_core.to_json(fields | {name: []}).removesuffix(b"]}")
    listed = b",".join(pydantic_core.to_json(item) for item in items)
    return Response(b"".join((head, listed, b"]}")), media_type="application/json")
