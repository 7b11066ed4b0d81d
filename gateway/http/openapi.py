"""GET /openapi.json, made from the route table and the schemas of the bodies."""

import re
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema
from starlette.concurrency import run_in_threadpool
from starlette.responses import JSONResponse, Response

from gateway.dialects.shared.context import Context
from gateway.dialects.shared.schema import JsonObject
from gateway.http.route import Route

RESPONSES = {
    "200": {"description": "The answer: JSON, or server-sent events if `stream` is true."},
    "4XX": {"description": "A refusal that names its cause."},
}
BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}


class StandardBounds(GenerateJsonSchema):
    """On a type with a validator, pydantic writes the bounds under its own names."""

    def generate_inner(self, schema: Any) -> JsonSchemaValue:
        written = super().generate_inner(schema)
        return {BOUNDS.get(keyword, keyword): value for keyword, value in written.items()}


def openapi_route(routes: Sequence[Route]) -> Route:
    async def endpoint(context: Context) -> Response:
        return JSONResponse(await run_in_threadpool(_document, routes))

    return Route("/openapi.json", "This API", endpoint)


def _document(routes: Sequence[Route]) -> JsonObject:
    references, definitions = models_json_schema(
        [(body, "validation") for route in routes for body in route.bodies],
        ref_template="#/components/schemas/{model}",
        schema_generator=StandardBounds,
    )
    paths: dict[str, JsonObject] = {}
    for route in routes:
        operation: JsonObject = {
            "summary": route.summary,
            "parameters": _path_parameters(route.path),
            "responses": RESPONSES,
        }
        if schemas := [references[body, "validation"] for body in route.bodies]:
            schema = schemas[0] if len(schemas) == 1 else {"anyOf": schemas}
            content = {route.body_type: {"schema": schema}}
            operation["requestBody"] = {"required": True, "content": content}
        operations = paths.setdefault(route.path.replace(":path", ""), {})
        operations[route.method.lower()] = operation
    return {
        "openapi": "3.1.0",
        "info": {"title": "Stateroom", "version": version("stateroom")},
        "paths": paths,
        "components": {
            "schemas": definitions["$defs"],
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
        "security": [{}, {"key": []}],
    }


def _path_parameters(path: str) -> list[JsonObject]:
    return [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        for name in re.findall(r"{(\w+)", path)
    ]
