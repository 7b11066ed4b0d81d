"""The branches that a node's own keywords describe, before its references and choices apply."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from gateway.reply.schemas.branches import (
    UNLIMITED,
    Array,
    Branch,
    Conjunction,
    KeyRule,
    Number,
    Object,
    Text,
    constants,
    joined,
)
from gateway.reply.schemas.losses import TOO_MANY_CASES
from gateway.reply.schemas.nodes import TYPES, Node
from gateway.reply.schemas.regexes import WholeMatch
from gateway.reply.schemas.scalars import Scalars, higher, lower
from gateway.reply.schemas.string_formats import FORMATS

_MOST_KEY_PATTERNS = 64  # each is tried on every declared key


def own_branches(node: Node, scalars: Scalars) -> list[Branch]:
    types = node.keywords.get("type", set(TYPES))
    builders: dict[str, Callable[[], list[Branch]]] = {
        "string": lambda: [_text(node, scalars)],
        "number": lambda: [_number(node, is_integer="number" not in types)],
        "boolean": lambda: [*constants([True, False])],
        "null": lambda: [*constants([None])],
        "array": lambda: [_array(node)],
        "object": lambda: [_object(node, scalars)],
    }
    names = [name for name in TYPES if name in types or (name == "number" and "integer" in types)]
    return [replace(branch, sources=(node,)) for name in names for branch in builders[name]()]


def listed_branches(node: Node, values: list[Any]) -> Iterator[Branch]:
    """For the values of an `enum` or a `const`."""
    yield from constants(value for value in values if not isinstance(value, list | dict))
    for value in values:
        if isinstance(value, list):
            prefix = tuple((node.child({"const": item}),) for item in value)
            yield Array(len(value), len(value), prefix)
        elif isinstance(value, dict):
            properties = {key: (node.child({"const": item}),) for key, item in value.items()}
            closed = KeyRule((), (node.child(False),))
            yield Object(properties=properties, required=tuple(value), rules=(closed,))


def _text(node: Node, scalars: Scalars) -> Text:
    keywords = node.keywords
    text = Text(keywords.get("minLength", 0), keywords.get("maxLength", UNLIMITED))
    if isinstance(keywords.get("format"), str) and keywords["format"] in FORMATS:
        text = replace(text, formats=(keywords["format"],))
    if "pattern" in keywords:
        whole = scalars.whole_match(keywords["pattern"])
        if whole.pattern:
            text = replace(text, patterns=(whole.pattern,))
        if whole.shortfall:
            text = text.losing(node.loss("pattern", whole.shortfall))
    return text


def _number(node: Node, *, is_integer: bool) -> Number:
    number = Number(is_integer)
    for keyword, value in node.keywords.items():
        if keyword in ("minimum", "exclusiveMinimum"):
            number = replace(number, lower=higher(number.lower, (value, keyword == "minimum")))
        elif keyword in ("maximum", "exclusiveMaximum"):
            number = replace(number, upper=lower(number.upper, (value, keyword == "maximum")))
        elif keyword == "multipleOf":
            number = replace(number, multiples=(value,))
    return number


def _array(node: Node) -> Array:
    keywords = node.keywords
    array = Array(
        least=keywords.get("minItems", 0),
        most=keywords.get("maxItems", UNLIMITED),
        prefix=tuple((item,) for item in keywords.get("prefixItems", ())),
        rest=_conjunction(node, "items"),
        is_unique="uniqueItems" in keywords,
    )
    if "contains" in keywords:
        array = replace(array, least=max(array.least, keywords.get("minContains", 1)))
        array = array.losing(node.loss("contains", "a grammar cannot search among items"))
    return array


def _object(node: Node, scalars: Scalars) -> Object:
    keywords = node.keywords
    by_pattern = []
    losses = []
    otherwise = _conjunction(node, "additionalProperties")
    for index, (pattern, value) in enumerate(keywords.get("patternProperties", {}).items()):
        whole = WholeMatch(None, TOO_MANY_CASES)
        if index < _MOST_KEY_PATTERNS:
            whole = scalars.whole_match(pattern)
        if whole.pattern and not whole.shortfall:
            by_pattern.append((whole.pattern, value))
            continue
        losses.append(node.loss("patternProperties", whole.shortfall))
        if otherwise:  # nothing tells which keys are additional
            losses.append(node.loss("additionalProperties", whole.shortfall))
            otherwise = (node.child(True),)
    rule = KeyRule(tuple(by_pattern), otherwise)

    listed = keywords.get("properties", {})
    required = joined(keywords.get("required", ()))
    properties = {key: (value, *scalars.by_pattern(rule, key)) for key, value in listed.items()}
    for key in required:
        if key not in properties:
            properties[key] = scalars.by_pattern(rule, key) or otherwise
    return Object(
        least=keywords.get("minProperties", 0),
        most=keywords.get("maxProperties", UNLIMITED),
        properties=properties,
        required=required,
        rules=(rule,) if by_pattern or otherwise else (),
        names=_conjunction(node, "propertyNames"),
        listed=tuple(listed) if "properties" in keywords else None,
        losses=joined(losses),
    )


def _conjunction(node: Node, keyword: str) -> Conjunction:
    return (node.keywords[keyword],) if keyword in node.keywords else ()
