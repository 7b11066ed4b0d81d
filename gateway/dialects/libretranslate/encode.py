"""LibreTranslate's replies and errors. It has no streams."""

from collections.abc import Collection, Sequence

from gateway.dialects.libretranslate.codes import libretranslate_code
from gateway.dialects.shared.errors import Fault
from gateway.dialects.shared.schema import JsonObject
from gateway.requests.events import TranslationEnded
from gateway.translation.formats import TranslationFormat


def libretranslate_error(fault: Fault) -> JsonObject:
    return {"error": str(fault)}


def encode_translations(
    translations: Sequence[TranslationEnded],
    form: TranslationFormat,
    *,
    batch: bool,
    with_alternatives: bool,
    request_warnings: Sequence[str],
) -> JsonObject:
    columns: dict[str, Sequence[object]] = {
        "translatedText": [translation.text for translation in translations]
    }
    directions = [translation.direction for translation in translations]
    if any(direction.confidence is not None for direction in directions):
        columns["detectedLanguage"] = [
            detected_language(direction.source, direction.confidence or 0, form.sources)
            for direction in directions
        ]
    if with_alternatives:
        columns["alternatives"] = [list(translation.alternatives) for translation in translations]

    reply: JsonObject = dict(columns)
    if not batch:
        reply = {name: column[0] for name, column in columns.items()}
    warnings = list(request_warnings)
    for translation in translations:
        warnings += translation.warnings
    if warnings:
        reply["warnings"] = warnings
    return reply


def detected_language(code: str, probability: float, known: Collection[str] | None) -> JsonObject:
    return {"confidence": round(100 * probability, 1), "language": libretranslate_code(code, known)}
