"""LibreTranslate's bodies, and what a translation decodes to."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated

from pydantic import PlainValidator, WithJsonSchema

from gateway.dialects.shared.schema import Name, Schema, Strings, refused
from gateway.dialects.shared.translation import TranslationFields
from gateway.dialects.shared.upload import FormFile
from gateway.requests.request import TranslationInput
from gateway.translation.documents.registry import Format

OWN_FIELDS = ("q", "source", "target")
OWN_CODES = {"zt": "zh-Hant", "pb": "pt-BR"}  # no standard has these


def standard_code(code: str) -> str:
    return OWN_CODES.get(code.strip().lower(), code)


def _count(value: object) -> int | None:
    """As LibreTranslate reads it, also from a string. None for what is no number."""
    if not value:
        return 0
    if isinstance(value, int | float | str):
        with suppress(ValueError, OverflowError):
            return max(0, int(value))
    return None


Count = Annotated[int | None, PlainValidator(_count), WithJsonSchema({"type": "integer"})]


class LanguageFields(TranslationFields):
    source: Name = "auto"
    target: Name
    format: Name | None = None
    secret: object = None  # with which LibreTranslate's page shows that it is no robot

    def to_input(
        self, documents: Sequence[str | bytes], format: Format | None, alternatives: int = 0
    ) -> TranslationInput:
        return TranslationInput(
            documents=documents,
            source=standard_code(self.source),
            target=standard_code(self.target),
            source_param="source",
            target_param="target",
            format=format,
            alternatives=alternatives,
        )


class LibreBody(LanguageFields):
    q: Strings
    alternatives: Count = 0
    stream: Annotated[object, refused("Streams need text and translate_to", unless=[False])] = False


class FileBody(LanguageFields):
    """The file's name gives its format, unless `format` does."""

    file: FormFile
    encoding: str | None = None


class DetectBody(Schema):
    q: Strings
    model: str | None = None
    api_key: object = None


class SuggestBody(Schema):
    """Suggestions are not collected, so each is refused."""


def is_libretranslate_body(content: object) -> bool:
    if not isinstance(content, dict) or "text" in content:
        return False
    return any(field in content for field in OWN_FIELDS)


def is_batch(content: object) -> bool:
    """`LibreBody.q` is always a list, but the reply has lists only if the client sent one."""
    return isinstance(content, dict) and isinstance(content["q"], list)
