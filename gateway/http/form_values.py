"""A form or a query has only strings. Where a field takes something else, they hold its JSON."""

from collections.abc import Collection, Mapping
from types import UnionType
from typing import Annotated, Union, get_args, get_origin

from pydantic import AliasChoices

from gateway.dialects.shared.schema import Schema
from gateway.http.body_parsing import BodyParser


def typed(
    schema: type[Schema],
    content: Mapping[str, object],
    spelled: Collection[str],
    parser: BodyParser,
) -> dict[str, object]:
    """`spelled` names the fields that came as strings for want of other types."""
    result = dict(content)
    for name, field in schema.model_fields.items():
        if _takes_text(field.annotation):
            continue
        names = [name]
        if isinstance(field.validation_alias, AliasChoices):
            names = list(map(str, field.validation_alias.choices))
        for each in names:
            if each in spelled:
                result[each] = _value_of(content[each], parser)
    return result


def _takes_text(annotation: object) -> bool:
    if get_origin(annotation) in (Annotated, Union, UnionType, list):
        return any(map(_takes_text, get_args(annotation)))
    return annotation is str


def _value_of(given: object, parser: BodyParser) -> object:
    if not isinstance(given, str):
        return given
    if not given:
        return None  # an input that was left empty
    if given in ("True", "False"):  # as Python's clients write them
        return given == "True"
    try:
        return parser.json_value(given.encode())
    except ValueError:
        return given  # for the schema to judge
