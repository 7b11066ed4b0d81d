"""/openapi.json, made from the route table and the request schemas."""

import re
from importlib.metadata import version
from typing import Any

from pydantic.json_schema import models_json_schema
from starlette.responses import JSONResponse, Response

from gateway.api.call import Call
from gateway.api.routes import ROUTES, Route

RESPONSES = {
    "200": {"description": "The answer: JSON, or server-sent events if `stream` is true."},
    "4XX": {"description": "A refusal that names its cause."},
}


async def openapi(call: Call) -> Response:
    return JSONResponse(await call.prepare(_document))


def _document() -> dict[str, Any]:
    bodies: Any = [(route.body, "validation") for route in ROUTES if route.body]
    references, definitions = models_json_schema(
        bodies, ref_template="#/components/schemas/{model}"
    )

    def operation(route: Route) -> dict[str, Any]:
        names = re.findall(r"{(\w+)", route.path)
        described: dict[str, Any] = {
            "summary": route.summary,
            "parameters": [
                {"name": n, "in": "path", "required": True, "schema": {"type": "string"}}
                for n in names
            ],
            "responses": RESPONSES,
        }
        if route.body:
            content = {"application/json": {"schema": references[route.body, "validation"]}}
            described["requestBody"] = {"required": True, "content": content}
        return described

    return {
        "openapi": "3.1.0",
        "info": {"title": "Stateroom", "version": version("stateroom")},
        "paths": {r.path.replace(":path", ""): {r.method.lower(): operation(r)} for r in ROUTES},
        "components": {
            "schemas": definitions["$defs"],
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
        "security": [{}, {"key": []}],
    }
