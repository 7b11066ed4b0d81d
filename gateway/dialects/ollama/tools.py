"""The tools of a chat. Clients pass a schema through their own types, which leave marks on it."""

from dataclasses import replace
from typing import Literal

from gateway.dialects.shared.formats import Function
from gateway.dialects.shared.schema import JsonObject, Schema
from gateway.reply.constraints import Tool

# The keywords that Ollama's types have a field for. One that was not set may come as null or "".
TYPED_KEYWORDS = (
    "type",
    "description",
    "enum",
    "items",
    "anyOf",
    "properties",
    "required",
    "$defs",
)


class OllamaTool(Schema):
    type: Literal["function", ""] = "function"
    function: Function

    def to_tool(self) -> Tool:
        tool = self.function.to_tool()
        return replace(tool, parameters=_standard_schema(tool.parameters))


def _standard_schema(given: JsonObject) -> JsonObject:
    schema = {
        keyword: value
        for keyword, value in given.items()
        if not (keyword in TYPED_KEYWORDS and value in (None, ""))
    }
    # The Python client writes a union as "integer, string", in an order that varies between runs.
    types = schema.get("type")
    if isinstance(types, str) and "," in types:
        schema["type"] = sorted(name.strip() for name in types.split(","))

    properties = schema.get("properties")
    if isinstance(properties, dict):
        schema["properties"] = {
            name: _standard_schema(field) if isinstance(field, dict) else field
            for name, field in properties.items()
        }
    return schema
