"""Inlines a tool's `$defs`, for a template that shows the model only its `properties`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

from gateway.errors import RequestError
from gateway.prompt.derive.samples import Samples
from gateway.reply.constraints import Tool
from gateway.reply.schemas import referenced

MOST_INLINED_VALUES = 200_000  # definitions that use one another can double in size at each step
_DEFINITIONS = ("$defs", "definitions")


def drops_definitions(samples: Samples) -> bool:
    word = "sampledefinition"
    parameters = {
        "type": "object",
        "properties": {"value": {"$ref": "#/$defs/Value", "description": "A value."}},
        "required": [],
        "$defs": {"Value": {"type": "string", "enum": [word], "description": word}},
    }
    tool = Tool("sample", "A tool.", parameters)
    if word in samples.render(tools=[tool]):
        return False
    return word in samples.render(tools=with_definitions_inlined([tool]))


def with_definitions_inlined(tools: Sequence[Tool]) -> list[Tool]:
    inlined_values = count()
    return [replace(tool, parameters=_inlined_parameters(tool, inlined_values)) for tool in tools]


def _inlined_parameters(tool: Tool, inlined_values: Iterator[int]) -> Any:
    root = tool.parameters
    too_large = RequestError(
        f"tools: this model needs the $defs of {tool.name} written out, which is too long.", "tools"
    )

    def inlined(node: Any, within: tuple[str, ...]) -> Any:
        if within and next(inlined_values) > MOST_INLINED_VALUES:
            raise too_large
        if isinstance(node, list):
            return [inlined(item, within) for item in node]
        if not isinstance(node, dict):
            return node
        reference = node.get("$ref")
        target = referenced(reference, root)
        own = {key: inlined(value, within) for key, value in node.items()}
        if not isinstance(target, dict):
            return own
        del own["$ref"]
        if reference in (*within, "#"):  # it holds itself, so only its type can be shown
            return {"type": target.get("type", "object")} | own
        return inlined(target, (*within, node["$ref"])) | own

    try:
        return inlined({key: root[key] for key in root if key not in _DEFINITIONS}, ())
    except RecursionError:
        raise too_large from None
