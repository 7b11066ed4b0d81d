"""What every way to ask for a translation shares: its fields, and how they become a request."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated

from pydantic import Field

from gateway.dialects.shared.context import Context
from gateway.dialects.shared.glossary import Glossary
from gateway.dialects.shared.sampling import SamplingFields
from gateway.dialects.shared.schema import Integer, refused
from gateway.errors import RequestError
from gateway.requests.beam_checks import MAX_BEAMS
from gateway.requests.plan import Plan
from gateway.requests.request import GenerationRequest, TranslationInput
from gateway.settings import Temperature
from gateway.translation.documents.registry import Format
from gateway.translation.files import SourceFile, chosen_format, read_upload

MOST_BYTES_A_CHARACTER = 4


class TranslationFields(SamplingFields):
    temperature: Temperature = 0.0
    max_tokens: Integer | None = Field(None, ge=1)  # for each sentence
    n: Annotated[object, refused("A text gets one translation", unless=[1])] = 1
    num_beams: Integer = Field(1, ge=1, le=MAX_BEAMS)
    glossary: Glossary = {}
    api_key: object = None


def text_format(name: str | None, file_name: str | None, param: str) -> Format | None:
    """For a document that comes as a string, in the field `param`."""
    format = chosen_format(name, file_name, "filename")
    if format and format.is_binary:
        raise RequestError(f"{param}: {format.name} is not text; send it as a file.", param)
    return format


async def read_uploaded_file(
    context: Context, content: bytes, format: Format | None, encoding: str | None
) -> SourceFile:
    """To guess an encoding is slow, so a text that is sure to be too long is refused first."""
    is_archive = content.startswith(b"PK\x03\x04")
    if not is_archive:
        fewest_characters = len(content) // MOST_BYTES_A_CHARACTER - 1  # less a byte order mark
        context.body.check_limit("max_document", fewest_characters, "file")
    detector = context.language_detector
    return await context.inference.in_thread(read_upload, content, format, encoding, detector)


async def plan_documents(
    context: Context,
    body: TranslationFields,
    translation: TranslationInput,
    param: str,
    warnings: Sequence[str] = (),
) -> Plan[TranslationInput]:
    """`param` is the field that held the documents. Limits come before a model is loaded."""
    characters = sum(len(source) for source in translation.documents if isinstance(source, str))
    context.body.check_limit("max_document", characters, param)
    max_characters = context.models.catalog.settings.max_document
    request = GenerationRequest(
        replace(translation, glossary=body.glossary, max_characters=max_characters),
        param,
        body.to_sampling(),
        body.max_tokens,
        num_beams=body.num_beams,
        warnings=warnings,
    )
    model = await context.models.for_translation(body.model)
    return await context.inference.plan(model, lambda: request)
