"""Shows the model a tool's whole schema, under a template that only sums up its `properties`.

References are written out. If the summary would still hide what the model must know, the schema
also joins the tool's description.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from typing import Any

from gateway.prompt.derive.samples import Samples
from gateway.reply.arguments import arguments_shape
from gateway.reply.constraints import Tool
from gateway.reply.formats import to_json
from gateway.reply.schemas.references import Path, References, Schema, subschemas

MOST_INLINED_VALUES = 2000  # definitions that use one another can double in size at each step
WHOLE_SCHEMA = "{description}\nIts arguments must fit this JSON Schema: {schema}"

_DEFINITIONS = ("$defs", "definitions")
_CHOICES = ("anyOf", "oneOf", "allOf")
_CONTENTS = {"enum", "const", "properties", "required", "items", "$ref"}
_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}
_SAFE_INTEGER = 2**53 - 1  # zod gives every integer these bounds
_NOT_SUMMED_UP = {
    *("const", "multipleOf", "pattern", "format", "minLength", "maxLength"),
    *("prefixItems", "minItems", "maxItems", "uniqueItems", "not", "if"),
    *("patternProperties", "minProperties", "maxProperties"),
    *("dependencies", "dependentRequired", "dependentSchemas"),
}


class _TooLongError(Exception):
    pass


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
    return [_shown(tool) for tool in tools]


def _shown(tool: Tool) -> Tool:
    try:
        shown = replace(tool, parameters=_inlined(tool.parameters))
    except (_TooLongError, RecursionError):
        return _with_whole_schema(tool, tool.parameters)
    # A grammar would cut short a value that breaks a limit, so the model must know of it.
    is_hidden = _has_choices(tool.parameters) or _has_limits(tool.parameters)
    # What no grammar enforces, the model can only follow by reading it.
    if is_hidden or arguments_shape(tool, None).losses:
        return _with_whole_schema(shown, tool.parameters)
    return shown


def _with_whole_schema(tool: Tool, schema: Schema) -> Tool:
    text = WHOLE_SCHEMA.format(description=tool.description, schema=to_json(schema))
    return replace(tool, description=text.lstrip())


def _has_choices(root: Schema) -> bool:
    """Whether any option of a choice has more to it than a type."""
    choices = [schema.get(keyword) for _, schema, _ in subschemas(root) for keyword in _CHOICES]
    options = [option for choice in choices if isinstance(choice, list) for option in choice]
    return any(isinstance(option, dict) and option.keys() & _CONTENTS for option in options)


def _has_limits(root: Schema) -> bool:
    entries = (entry for _, schema, _ in subschemas(root) for entry in schema.items())
    return any(_is_limit(keyword, value) for keyword, value in entries)


def _is_limit(keyword: str, value: Any) -> bool:
    """Whether it asks more of a value than a summary says: a type, and a list of strings."""
    if keyword in _BOUNDS:
        return value not in (_SAFE_INTEGER, -_SAFE_INTEGER)
    if keyword == "enum":
        return isinstance(value, list) and not all(isinstance(each, str) for each in value)
    if keyword in ("additionalProperties", "propertyNames"):
        return isinstance(value, dict) and bool(value)
    return keyword in _NOT_SUMMED_UP


def _inlined(root: Schema) -> Any:
    references = References(root)
    inlined_values = count()

    def inlined(node: Any, path: Path, within: tuple[Path, ...]) -> Any:
        if within and next(inlined_values) > MOST_INLINED_VALUES:
            raise _TooLongError
        if isinstance(node, list):
            return [inlined(item, (*path, str(at)), within) for at, item in enumerate(node)]
        if not isinstance(node, dict):
            return node
        own = {key: inlined(value, (*path, key), within) for key, value in node.items()}
        reference = node.get("$ref")
        found = references.resolve(reference, path) if isinstance(reference, str) else None
        if found is None or not isinstance(found[1], dict):
            return own
        place, target = found
        del own["$ref"]
        if place in (*within, ()):  # it holds itself, so only its type can be shown
            return {"type": target.get("type", "object")} | own
        return inlined(target, place, (*within, place)) | own

    return inlined({key: root[key] for key in root if key not in _DEFINITIONS}, (), ())
