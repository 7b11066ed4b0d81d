"""A tool's JSON Schema, taken apart as far as a grammar for another notation needs it.

What cannot be taken apart stays whole, and llguidance enforces it as JSON or refuses it.
"""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from gateway.reply.anchors import whole_match
from gateway.reply.matching import matching
from gateway.reply.string_formats import FORMATS

Schema = Mapping[str, Any]

_NUMBER_KEYWORDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
_KEYWORDS_OF_TYPE = {
    "string": {"minLength", "maxLength", "pattern", "format"},
    "number": _NUMBER_KEYWORDS,
    "integer": _NUMBER_KEYWORDS,
    "boolean": set(),
    "null": set(),
    "array": {
        *("items", "prefixItems", "additionalItems", "unevaluatedItems", "uniqueItems"),
        *("minItems", "maxItems", "contains", "minContains", "maxContains"),
    },
    "object": {
        *("properties", "required", "additionalProperties", "patternProperties", "propertyNames"),
        *("minProperties", "maxProperties", "unevaluatedProperties"),
        *("dependencies", "dependentRequired", "dependentSchemas"),
    },
}
_TYPED_KEYWORDS = {"type"}.union(*_KEYWORDS_OF_TYPE.values())
_KEYWORDS = _TYPED_KEYWORDS | {
    *("enum", "const", "anyOf", "allOf", "oneOf", "not", "if", "then", "else"),
    *("$ref", "$dynamicRef", "$recursiveRef"),
}
_PLAIN_OBJECT_KEYWORDS = {"type", "properties", "required", "additionalProperties"}
_COUNTS = ("minLength", "maxLength", "minItems", "maxItems")
_TYPE_OF_VALUE = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    list: "array",
    dict: "object",
    type(None): "null",
}
# Schema generators write these often. They rule nothing out, but llguidance refuses them.
NO_OP_KEYWORDS = (("propertyNames", {"type": "string"}), ("uniqueItems", False))


@dataclass(frozen=True)
class Branch:
    """One of the ways to fit a schema."""

    type: str | None  # None if the schema could not be taken apart
    schema: Any

    @property
    def is_any_string(self) -> bool:
        return bool(self.schema == {"type": "string"})


@dataclass(frozen=True)
class Members:
    """The keys of a plain object. A schema that is False admits nothing."""

    required: Mapping[str, Any]
    optional: Mapping[str, Any]
    undeclared: Any
    declared_keys: frozenset[str]  # also those that may not be written

    @property
    def allowed(self) -> dict[str, Any]:
        return {**self.required, **self.optional}


def keywords(schema: Any) -> set[str]:
    """The keywords of a schema that constrain its value."""
    if not isinstance(schema, Mapping):
        return set()
    return {key for key in schema.keys() & _KEYWORDS if not is_note(key, schema[key])}


def is_note(keyword: str, value: Any) -> bool:
    """Whether a keyword with this value rules nothing out."""
    is_unknown_format = keyword == "format" and isinstance(value, str) and value not in FORMATS
    return is_unknown_format or (keyword, value) in NO_OP_KEYWORDS


def branches(schema: Any, root: Schema) -> list[Branch]:
    return list(_branches(schema, root, set()))


def referenced(reference: object, root: Schema) -> Any:
    """The part of the root that a `$ref` points to, or None."""
    if not isinstance(reference, str) or not f"{reference}/".startswith("#/"):
        return None
    node: Any = root
    for step in unquote(reference).split("/")[1:]:
        if isinstance(node, list):
            node = {str(index): item for index, item in enumerate(node)}
        if not isinstance(node, Mapping):
            return None
        node = node.get(step.replace("~1", "/").replace("~0", "~"))
    return node


def arguments_schema(parameters: Schema) -> Schema:
    """Forbids undeclared arguments where it safely can, so that the model invents none."""
    schema = parameters
    if keywords(schema) == {"$ref"} and isinstance(referenced(schema["$ref"], schema), Mapping):
        schema = referenced(schema["$ref"], schema)
    schema = {"type": "object", **schema}
    is_free_form = bool(parameters) and "properties" not in schema
    closed = {"additionalProperties": False, **schema}
    return schema if is_free_form or members(closed) is None else closed


def members(schema: Schema) -> Members | None:
    """None unless the schema is that of a plain object, and can be met."""
    if unsupported_keyword(schema):
        return None
    properties = schema.get("properties", {})
    undeclared = schema.get("additionalProperties", True)
    required = {key: properties.get(key, undeclared) for key in schema.get("required", [])}
    if any(value is False for value in required.values()):
        return None
    optional = {
        key: value
        for key, value in properties.items()
        if key not in required and value is not False
    }
    return Members(required, optional, undeclared, frozenset([*properties, *required]))


def unsupported_keyword(schema: Schema) -> str | None:
    """What keeps a schema from being that of a plain object."""
    required = schema.get("required", [])
    if schema.get("type") != "object":
        return "type"
    if not isinstance(schema.get("properties", {}), Mapping):
        return "properties"
    if not isinstance(required, list) or not all(isinstance(key, str) for key in required):
        return "required"
    return min(keywords(schema) - _PLAIN_OBJECT_KEYWORDS, default=None)


def type_of(value: Any) -> str:
    return _TYPE_OF_VALUE[type(value)]


def _branches(schema: Any, root: Schema, followed: set[str]) -> Iterator[Branch]:
    if schema is True:
        schema = {}
    used = keywords(schema)
    if not isinstance(schema, Mapping):
        yield Branch(None, schema)
    elif used == {"$ref"} and (target := referenced(schema["$ref"], root)) is not None:
        if schema["$ref"] not in followed:
            followed.add(schema["$ref"])
            yield from _branches(target, root, followed)
    elif options := _options(schema):
        for option in options:
            yield from _branches(option, root, followed)
    elif values := _listed_values(schema):
        yield from _enum_branches(values, schema) or [Branch(None, schema)]
    elif used <= _TYPED_KEYWORDS and _can_take_apart(schema):
        for name in _types(schema):
            kept = {key: schema[key] for key in sorted(used & _KEYWORDS_OF_TYPE[name])}
            yield Branch(name, {"type": name, **kept})
    else:
        yield Branch(None, schema)


def _options(schema: Schema) -> list[Any]:
    """The schemas of which any one will do, if that is all that this schema says."""
    used = keywords(schema)
    if used == {"anyOf"} and isinstance(schema["anyOf"], list):
        return schema["anyOf"]
    if used == {"allOf"} and isinstance(schema["allOf"], list) and len(schema["allOf"]) == 1:
        return schema["allOf"]
    return []


def _listed_values(schema: Any) -> list[Any]:
    """Those of an `enum`, a `const` or a choice among such, before other keywords narrow them."""
    used = keywords(schema) - _TYPED_KEYWORDS
    if len(used) != 1:
        return []
    (keyword,) = used
    listed = schema[keyword]
    if keyword == "const":
        return [listed]
    if keyword not in ("enum", "anyOf", "oneOf") or not isinstance(listed, list):
        return []
    if keyword == "enum":
        return listed

    values = []
    for option in listed:
        option_branches = _enum_branches(_listed_values(option), option)
        if not option_branches:
            return []
        values += [value for branch in option_branches for value in branch.schema["enum"]]
    # A value that two options admit does not fit `oneOf`.
    if keyword == "oneOf" and any(values.count(value) > 1 for value in values):
        return []
    return values


def _enum_branches(values: list[Any], schema: Schema) -> list[Branch]:
    """The values that fit the schema's other keywords. Empty if none does, or we cannot tell."""
    if not values:
        return []
    types = _types(schema)
    if "number" in types:
        types.append("integer")
    by_type: dict[str, list[Any]] = {}
    for value in values:
        if type_of(value) in types:
            by_type.setdefault(type_of(value), []).append(value)

    found = []
    for name, options in by_type.items():
        demands = {key: schema[key] for key in keywords(schema) & _KEYWORDS_OF_TYPE[name]}
        if demands and name in ("array", "object"):
            return []
        if demands:
            options = _fitting(options, {"type": name, **demands})
        if options:
            found.append(Branch(name, {"enum": options}))
    return found


def _fitting(scalars: list[Any], schema: Schema) -> list[Any]:
    texts = [json.dumps(value, ensure_ascii=False) for value in scalars]
    fitting = matching(f"start: %json {json.dumps(schema)}", texts)
    return [value for value, text in zip(scalars, texts, strict=True) if text in fitting]


def _types(schema: Schema) -> list[str]:
    """Empty if a name is not that of a type."""
    named = schema.get("type", [name for name in _KEYWORDS_OF_TYPE if name != "integer"])
    names = list(named) if isinstance(named, list) else [named]
    are_known = all(isinstance(name, str) and name in _KEYWORDS_OF_TYPE for name in names)
    return names if are_known else []


def _can_take_apart(schema: Schema) -> bool:
    counts = [schema[key] for key in _COUNTS if key in schema]
    texts = [schema[key] for key in ("pattern", "format") if key in schema]
    return (
        bool(_types(schema))
        and all(type(count) is int and count >= 0 for count in counts)
        and all(isinstance(text, str) for text in texts)
        and whole_match(schema.get("pattern", "")) is not None
        and schema.get("minLength", 0) <= schema.get("maxLength", float("inf"))
        and schema.get("minItems", 0) <= schema.get("maxItems", float("inf"))
    )
