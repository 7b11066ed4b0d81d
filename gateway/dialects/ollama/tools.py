"""The tools of a chat. Clients pass a schema through their own types, which leave marks on it."""

import re
import zlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

from pydantic import Field

from gateway.dialects.shared.formats import Function
from gateway.dialects.shared.schema import JsonObject, Schema
from gateway.reply.constraints import Tool

NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_.:/-]+")
LONGEST_NAME = 128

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


class OllamaFunction(Function):
    name: str = Field(min_length=1)


class OllamaTool(Schema):
    type: Literal["function", ""] = "function"
    function: OllamaFunction

    def to_tool(self) -> Tool:
        tool = self.function.to_tool()
        tool = replace(tool, parameters=_standard_schema(tool.parameters))
        name = plain_name(tool.name)
        if name == tool.name:
            return tool
        description = "\n".join(filter(None, [tool.name, tool.description]))
        return replace(tool, name=name, description=description)


def plain_name(name: str) -> str:
    """Ollama takes any name for a tool, but a model's call format cannot hold every character."""
    plain = NOT_IN_A_NAME.sub("_", name[:4096])[:LONGEST_NAME]
    if plain == name:
        return name
    suffix = f"_{zlib.crc32(name.encode()):08x}"  # keeps different names apart
    return plain[: LONGEST_NAME - len(suffix)] + suffix


def _standard_schema(given: Mapping[str, object]) -> JsonObject:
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
