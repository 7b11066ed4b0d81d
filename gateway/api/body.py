"""From a request's bytes to a checked schema, or to an error that names the field."""

import logging
import re
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, ClassVar, TypeVar
from urllib.parse import parse_qsl

import pydantic_core
from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from gateway.errors import RequestError, quoted
from gateway.text import decode_text

log = logging.getLogger(__name__)


class Schema(BaseModel):
    """Null means absent, and no value is converted to another type."""

    model_config = ConfigDict(
        strict=True, extra="allow", allow_inf_nan=False, frozen=True, defer_build=True
    )
    input_limit: ClassVar[str] = "max_messages"  # the limit on the items of a field named `input`

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            raise ValueError("Input should be an object")
        return {name: value for name, value in given.items() if value is not None}


Body = TypeVar("Body", bound=Schema)


def _whole(value: Any) -> Any:
    """JSON has one kind of number, so 16.0 is 16."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Integer = Annotated[int, BeforeValidator(_whole)]
Strings = Annotated[list[str], BeforeValidator(listed)]


def only(*neutral: Any, because: str) -> BeforeValidator:
    """For a field that is refused, except at values that ask for nothing."""

    def check(value: Any) -> Any:
        if value not in neutral:
            raise ValueError(because)
        return value

    return BeforeValidator(check)


def parse_json(raw: bytes) -> Any:
    try:
        return pydantic_core.from_json(decode_text(raw), allow_inf_nan=False)
    except ValueError as fault:
        raise RequestError(f"The body is not valid JSON: {fault}.") from fault


def parse_json_or_form(raw: bytes) -> Any:
    """Both arrive under the content type of a form, so the body itself must say which it is."""
    if not re.match(rb"[\w%]+=", raw):
        return parse_json(raw)
    try:
        return form_fields(parse_qsl(raw.decode(), keep_blank_values=True, errors="strict"))
    except ValueError as fault:
        raise RequestError("The form is not in UTF-8.") from fault


def form_fields(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """A name that is repeated gives a list."""
    fields: dict[str, list[Any]] = {}
    for name, value in pairs:
        fields.setdefault(name, []).append(value)
    return {name: values if len(values) > 1 else values[0] for name, values in fields.items()}


def validate(schema: type[Body], content: Any, within: str = "") -> Body:
    try:
        return schema.model_validate(content)
    except ValidationError as fault:
        first = fault.errors(include_url=False)[0]
        param = f"{within}{_path(first['loc'])}".removeprefix(".")
        problem = first["msg"].removeprefix("Value error, ")
        got = "" if first["type"] == "missing" else f" (got {quoted(first['input'])})"
        raise RequestError(f"{param or 'The body'}: {problem}{got}.", param or None) from None


def _path(location: Sequence[int | str]) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step[:80]}" for step in location)
    return "".join(steps)


class UnknownFields:
    """Logs each unknown field's name once."""

    MOST = 256  # clients choose the names, so there must be an end to them

    def __init__(self) -> None:
        self._seen: set[str] = set()

    def note(self, names: Iterable[str]) -> None:
        for name in map(quoted, names):
            if name not in self._seen and len(self._seen) < self.MOST:
                self._seen.add(name)
                log.warning("Ignoring the unknown request field %s", name)
