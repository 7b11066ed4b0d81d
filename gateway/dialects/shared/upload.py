"""A file in a request: a part of a multipart form, or base64 in JSON."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import PlainValidator, WithJsonSchema

from gateway.data_encodings import from_base64


@dataclass(frozen=True)
class Upload:
    name: str  # as the client sent it, or empty
    content: bytes

    def __repr__(self) -> str:
        """As a refusal shows it, where a file came in place of text."""
        return "a file; use the field `file`"


def _from_form(given: object) -> Upload:
    if not isinstance(given, Upload):
        raise ValueError("Input should be one file of a multipart form")
    return given


def _from_form_or_base64(given: object) -> Upload:
    if isinstance(given, Upload):
        return given
    if not isinstance(given, str):
        raise ValueError("Input should be one file, in base64")
    try:
        return Upload("", from_base64(given))
    except ValueError:
        raise ValueError("Input should be a file's bytes in base64") from None


FormFile = Annotated[
    Upload, PlainValidator(_from_form), WithJsonSchema({"type": "string", "format": "binary"})
]
AnyFile = Annotated[
    Upload,
    PlainValidator(_from_form_or_base64),
    WithJsonSchema({"type": "string", "contentEncoding": "base64"}),
]
