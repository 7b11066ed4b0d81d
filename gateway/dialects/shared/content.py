"""The content of a message: a string, or a list of parts. Only text parts are accepted."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import BeforeValidator

from gateway.dialects.shared.schema import Schema, refused

TEXT_ONLY = "Only text is supported"


class TextPart(Schema):
    type: Annotated[str, refused(TEXT_ONLY, unless=["text"])]
    text: str


def string_as_parts(content: object) -> object:
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return content


Content = Annotated[list[TextPart], BeforeValidator(string_as_parts)]


def text_of(content: Sequence[TextPart]) -> str:
    return "\n".join(part.text for part in content)
