"""One schema's keywords, checked and in one spelling for all drafts. Other keys are notes."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from gateway.errors import quoted
from gateway.reply.schemas.losses import Loss
from gateway.reply.schemas.references import Path, References, pointer_to

TYPES = ("string", "number", "boolean", "null", "array", "object")
_TYPE_NAMES = {name: {name} for name in (*TYPES, "integer")} | {
    # Hand-written tools use Python's names.
    "str": {"string"},
    "int": {"integer"},
    "float": {"number"},
    "bool": {"boolean"},
    "list": {"array"},
    "tuple": {"array"},
    "dict": {"object"},
    "any": set(TYPES),
}
_COUNTS = {
    *("minLength", "maxLength", "minItems", "maxItems", "minContains", "maxContains"),
    *("minProperties", "maxProperties"),
}
_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}
_ONE_SCHEMA = {
    *("items", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
    *("not", "if", "then", "else"),
}
_LISTED_SCHEMAS = {"allOf", "anyOf", "oneOf", "prefixItems"}
_NAMED_SCHEMAS = {"properties", "patternProperties"}
_DEPENDENCIES = {"dependencies", "dependentRequired", "dependentSchemas"}
REFERENCES = {"$ref", "$dynamicRef", "$recursiveRef"}
_KEYWORDS = {
    *("type", "enum", "const", "required", "pattern", "format", "multipleOf", "uniqueItems"),
    *(_COUNTS | _BOUNDS | _ONE_SCHEMA | _LISTED_SCHEMAS | _NAMED_SCHEMAS),
    *(_DEPENDENCIES | REFERENCES),
}


class _UnreadableError(Exception):
    """The message is the reason of a loss."""


class Document:
    def __init__(self, schema: Any) -> None:
        self.root = Node(self, (), schema)
        self.references = References(schema)
        self._targets: dict[Path, Node] = {(): self.root}

    def target(self, reference: str, origin: Path) -> "Node | None":
        """The same node for every reference to a place, so that recursion comes to an end."""
        found = self.references.resolve(reference, origin)
        if found is None:
            return None
        path, schema = found
        return self._targets.setdefault(path, Node(self, path, schema))


class Node:
    def __init__(self, document: Document, path: Path, schema: Any) -> None:
        self.schema = schema
        self._document = document
        self._path = path

    @property
    def keywords(self) -> dict[str, Any]:
        """Schemas within them are nodes, and so is what a reference points to."""
        return self._reading[0]

    @property
    def losses(self) -> tuple[Loss, ...]:
        """Of the keywords that could not be read."""
        return self._reading[1]

    def loss(self, keyword: str, reason: str) -> Loss:
        return Loss(pointer_to(self._path), keyword, reason)

    def child(self, schema: Any, *steps: str) -> "Node":
        return Node(self._document, (*self._path, *steps), schema)

    @cached_property
    def _reading(self) -> tuple[dict[str, Any], tuple[Loss, ...]]:
        if isinstance(self.schema, bool):
            return ({} if self.schema else {"enum": []}), ()
        if not isinstance(self.schema, Mapping):
            return {}, (self.loss("", f"{quoted(self.schema)} is not a schema"),)
        keywords = {}
        losses = []
        for keyword, value in self.schema.items():
            if keyword in _KEYWORDS and not _is_unset(keyword, value):
                try:
                    keywords[keyword] = self._read(keyword, value)
                except _UnreadableError as fault:
                    losses.append(self.loss(keyword, str(fault)))
        return _in_latest_draft(keywords), tuple(losses)

    def _read(self, keyword: str, value: Any) -> Any:
        if keyword == "type":
            return _types(value)
        if keyword in REFERENCES and isinstance(value, str):
            if keyword != "$ref" and self._document.references.is_ambiguous(value):
                raise _UnreadableError("its target depends on the way that leads to it")
            if target := self._document.target(value, self._path):
                return target
            raise _UnreadableError(f"{quoted(value)} is not within the schema")
        if keyword in (*_LISTED_SCHEMAS, "items") and isinstance(value, list):
            return [self.child(item, keyword, str(index)) for index, item in enumerate(value)]
        if keyword in _ONE_SCHEMA and isinstance(value, Mapping | bool):
            return self.child(value, keyword)
        if keyword in _NAMED_SCHEMAS and isinstance(value, Mapping):
            return {name: self.child(item, keyword, name) for name, item in value.items()}
        if keyword in _DEPENDENCIES and isinstance(value, Mapping):
            return {name: self.child(_demand(item), keyword, name) for name, item in value.items()}
        if keyword in _COUNTS and _is_number(value) and value >= 0 and value == int(value):
            return int(value)
        if _is_valid_as_given(keyword, value):
            return value
        raise _UnreadableError(f"{quoted(value)} is not valid there")


def _is_unset(keyword: str, value: Any) -> bool:
    """Generators write null for a field that was not set, and false for an optional key."""
    if keyword in ("required", "uniqueItems") and value is False:
        return True
    return value is None and keyword != "const"


def _is_valid_as_given(keyword: str, value: Any) -> bool:
    match keyword:
        case "const" | "format":
            return True
        case "enum":
            return isinstance(value, list)
        case "required":
            return isinstance(value, list) and all(isinstance(key, str) for key in value)
        case "pattern":
            return isinstance(value, str)
        case "uniqueItems":
            return value is True
        case "multipleOf":
            return _is_number(value) and value > 0
        case "exclusiveMinimum" | "exclusiveMaximum":
            return _is_number(value) or isinstance(value, bool)
    return keyword in _BOUNDS and _is_number(value)


def _is_number(value: Any) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


def _types(value: Any) -> set[str]:
    types = set()
    for name in value if isinstance(value, list) else [value]:
        if not isinstance(name, str) or name.lower() not in _TYPE_NAMES:
            raise _UnreadableError(f"{quoted(name)} is not a type")
        types |= _TYPE_NAMES[name.lower()]
    return types


def _demand(dependency: Any) -> Any:
    return {"required": dependency} if isinstance(dependency, list) else dependency


def _in_latest_draft(keywords: dict[str, Any]) -> dict[str, Any]:
    later_items = keywords.pop("additionalItems", None)
    if isinstance(keywords.get("items"), list):
        keywords["prefixItems"] = keywords.pop("items")
        if later_items:
            keywords["items"] = later_items
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(keywords.get(flag), bool) and keywords.pop(flag) and bound in keywords:
            keywords[flag] = keywords[bound]
    return keywords
