"""From parsed JSON to a checked body, or to an error that names the field.

The name and the docstring of every `Schema` class are published in /openapi.json.
"""

from collections.abc import Iterator, Sequence
from typing import Annotated, ClassVar, TypeVar

from pydantic import (
    AliasChoices,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetCoreSchemaHandler,
    ValidationError,
    model_validator,
)
from pydantic_core import CoreSchema

from gateway.errors import RequestError, quoted

JsonObject = dict[str, object]


class Schema(BaseModel):
    """Null means absent, and no value is converted to another type."""

    model_config = ConfigDict(
        strict=True, extra="allow", allow_inf_nan=False, frozen=True, defer_build=True
    )
    input_limit: ClassVar[str] = "max_messages"  # the limit on the items of a field named `input`

    @classmethod
    def __get_pydantic_core_schema__(cls, source: type, build: GetCoreSchemaHandler) -> CoreSchema:
        schema = build(source)
        _stop_at_first_error(build.resolve_ref_schema(schema))
        return schema

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, given: object) -> JsonObject:
        if not isinstance(given, dict):
            raise ValueError("Input should be an object")
        return {name: value for name, value in given.items() if value is not None}

    def overruled_names(self) -> Iterator[tuple[str, str]]:
        """Each name that gave a field a second, different value, with the field's first name."""
        unused = self.model_extra or {}
        for name, field in type(self).model_fields.items():
            if isinstance(field.validation_alias, AliasChoices):
                first, *others = map(str, field.validation_alias.choices)
                for other in others:
                    if other in unused and unused[other] != getattr(self, name):
                        yield other, first


SchemaT = TypeVar("SchemaT", bound=Schema)


def _stop_at_first_error(schema: object) -> None:
    """Only one is reported, and a million bad items would take a gigabyte to describe."""
    if not isinstance(schema, dict):
        return
    if schema.get("type") in ("list", "dict"):
        schema["fail_fast"] = True
    inner = [schema.get(key) for key in ("schema", "items_schema", "values_schema")]
    for each in [*inner, *schema.get("fields", {}).values()]:
        _stop_at_first_error(each)


def _integral_float_as_int(value: object) -> object:
    """JSON has one kind of number, so 16.0 is 16."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value


def string_as_list(value: object) -> object:
    if isinstance(value, str):
        return [value]
    return value


Integer = Annotated[int, BeforeValidator(_integral_float_as_int)]
Name = Annotated[str, Field(max_length=1000)]  # of a language, a format or a prompt
Strings = Annotated[list[str], BeforeValidator(string_as_list)]


def refused(because: str, *, unless: Sequence[object] = ()) -> BeforeValidator:
    """For a field that cannot be honoured, except at the values in `unless`."""

    def check(value: object) -> object:
        if value not in unless:
            raise ValueError(because)
        return value

    return BeforeValidator(check)


def validate(schema: type[SchemaT], content: object, within: str = "") -> SchemaT:
    """`within` is the path of `content` in the body, if it is not the whole."""
    try:
        return schema.model_validate(content)
    except ValidationError as fault:
        first = fault.errors(include_url=False)[0]
        param = (within + _field_path(first["loc"])).removeprefix(".")
        problem = first["msg"].removeprefix("Value error, ")
        if first["type"] != "missing":
            problem += f" (got {quoted(first['input'])})"
        raise RequestError(f"{param or 'The body'}: {problem}.", param or None) from None


def _field_path(location: Sequence[int | str]) -> str:
    path = ""
    for step in location:
        if isinstance(step, int):
            path += f"[{step}]"
        else:
            path += f".{step[:80]}"  # the client chooses the keys of a mapping
    return path
