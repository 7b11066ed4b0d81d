"""LibreTranslate's replies and errors. It has no streams."""

from collections.abc import Sequence

from gateway.dialects.shared.errors import Fault
from gateway.dialects.shared.schema import JsonObject
from gateway.requests.events import TranslationEnded


def libretranslate_error(fault: Fault) -> JsonObject:
    return {"error": str(fault)}


def encode_translations(
    translations: Sequence[TranslationEnded],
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
            detected_language(direction.source, direction.confidence or 0)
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


def detected_language(code: str, probability: float) -> JsonObject:
    return {"confidence": round(100 * probability, 1), "language": code}
