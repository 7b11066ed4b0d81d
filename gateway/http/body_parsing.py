"""A body's bytes as JSON, or as the fields of a form. What cannot be parsed is a 400."""

import re
from collections.abc import AsyncGenerator, Iterable
from urllib.parse import parse_qsl

import pydantic_core
from starlette.datastructures import Headers
from starlette.formparsers import MultiPartException, MultiPartParser

from gateway.errors import RequestError
from gateway.text import decode_text

FORM_START = re.compile(rb"[\w%]+=")


def parse_json(raw: bytes) -> object:
    try:
        return pydantic_core.from_json(decode_text(raw), allow_inf_nan=False)
    except ValueError as fault:
        raise RequestError(f"The body is not valid JSON: {fault}.") from fault


def parse_json_or_form(raw: bytes) -> object:
    """Both arrive under the content type of a form, so the body itself must say which it is."""
    if not FORM_START.match(raw):
        return parse_json(raw)
    try:
        return _form_fields(parse_qsl(raw.decode(), keep_blank_values=True, errors="strict"))
    except ValueError as fault:
        raise RequestError("The form is not in UTF-8.") from fault


async def parse_multipart(headers: Headers, raw: bytes) -> dict[str, object]:
    async def chunks() -> AsyncGenerator[bytes]:
        yield raw

    try:
        form = await MultiPartParser(headers, chunks(), max_files=0, max_part_size=len(raw)).parse()
    except (MultiPartException, ValueError) as fault:
        raise RequestError("The body is not a multipart form of text fields.") from fault
    return _form_fields(form.multi_items())


def _form_fields(pairs: Iterable[tuple[str, object]]) -> dict[str, object]:
    """A name that is repeated gives a list."""
    values_by_name: dict[str, list[object]] = {}
    for name, value in pairs:
        values_by_name.setdefault(name, []).append(value)
    return {
        name: values if len(values) > 1 else values[0] for name, values in values_by_name.items()
    }
