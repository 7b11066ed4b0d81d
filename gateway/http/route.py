"""A route, with what the guards and the OpenAPI document need to know of it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Literal

from starlette.responses import Response

from gateway.dialects.shared.errors import ErrorEncoder, default_error
from gateway.dialects.shared.schema import Schema
from gateway.http.services import ServerContext

Endpoint = Callable[[ServerContext], Awaitable[Response]]


@dataclass(frozen=True)
class SecondDialect:
    """Another dialect on a route's path. It answers the bodies that it recognises."""

    recognises: Callable[[object], bool]
    endpoint: Endpoint
    body: type[Schema]
    encode_error: ErrorEncoder
    own_field: str  # tells its bodies apart where they are not parsed


@dataclass(frozen=True)
class Route:
    path: str
    summary: str
    endpoint: Endpoint
    body: type[Schema] | None = None
    api_key: Literal["header", "header or field", "none"] = "header"
    encode_error: ErrorEncoder = default_error
    second_dialect: SecondDialect | None = None
    deletes: bool = False
    reads_query: bool = False  # the fields of its body may be in the query instead
    body_type: str = "application/json"
    is_for_page: bool = False  # it takes no place in the queue, and is logged only if it fails

    @property
    def bodies(self) -> list[type[Schema]]:
        second = self.second_dialect.body if self.second_dialect else None
        return [body for body in (self.body, second) if body]

    @property
    def method(self) -> str:
        if self.deletes:
            return "DELETE"
        return "POST" if self.body else "GET"
