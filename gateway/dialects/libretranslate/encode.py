"""LibreTranslate's replies and errors. It has no streams."""

from collections.abc import Sequence

from gateway.dialects.shared.errors import Fault
from gateway.dialects.shared.schema import JsonObject
from gateway.requests.events import TranslationEnded
from gateway.translation.formats import TranslationFormat
from gateway.translation.languages import Detector, english_name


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
            encode_detection(direction.source, direction.confidence or 0)
            for direction in directions
        ]
    if with_alternatives:
        columns["alternatives"] = [[] for _ in translations]

    reply: JsonObject = dict(columns)
    if not batch:
        reply = {name: column[0] for name, column in columns.items()}
    warnings = list(request_warnings)
    for translation in translations:
        warnings += translation.warnings
    if warnings:
        reply["warnings"] = warnings
    return reply


def encode_detection(language: str, probability: float) -> JsonObject:
    return {"confidence": round(100 * probability, 1), "language": language}


def encode_languages(form: TranslationFormat, detector: Detector) -> list[JsonObject]:
    """A model that states no languages is offered with all that can be detected."""
    targets = list(detector.languages if form.targets is None else form.targets)
    sources = list(targets if form.sources is None else form.sources)
    languages = []
    for code in dict.fromkeys(sources + targets):
        language: JsonObject = {"code": code, "name": english_name(code), "targets": []}
        if code in sources:
            language["targets"] = targets
        languages.append(language)
    return languages
