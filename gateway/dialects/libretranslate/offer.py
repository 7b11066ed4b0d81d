"""The languages that a model offers, as LibreTranslate lists them and detects among them."""

from gateway.dialects.libretranslate.encode import detected_language
from gateway.dialects.shared.schema import JsonObject
from gateway.settings import Settings
from gateway.translation.detection import detect
from gateway.translation.documents.registry import SUFFIXES
from gateway.translation.formats import TranslationFormat
from gateway.translation.languages import Detector, closest, english_name

TYPING_PAUSE = 500  # milliseconds that a front end waits before it translates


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


def encode_detection(form: TranslationFormat, detector: Detector, text: str) -> JsonObject:
    detection = detect(detector, text, _offered(form) or detector.languages)
    reply = detected_language(detection.language, detection.confidence)
    if detection.other:
        name = english_name(detection.other)
        reply["warning"] = f"The text seems to be {name}, which this model does not offer."
    return reply


def _offered(form: TranslationFormat) -> list[str] | None:
    """None for any. A model with tags reads their languages, even if it is not told which."""
    if form.targets is None or (form.sources is None and not form.tags):
        return None
    return [*(form.sources or ()), *form.targets]


def encode_settings(form: TranslationFormat, settings: Settings) -> JsonObject:
    needs_key = bool(settings.api_key or settings.api_key_file)
    target = closest("en", form.targets) or next(iter(form.targets or ()), "en")
    return {
        "charLimit": settings.max_document,
        "frontendTimeout": TYPING_PAUSE,
        "apiKeys": needs_key,
        "keyRequired": needs_key,
        "suggestions": False,
        "filesTranslation": settings.stored_files > 0,
        "supportedFilesFormat": SUFFIXES if settings.stored_files else [],
        "language": {
            "source": {"code": "auto", "name": "Auto Detect"},
            "target": {"code": target, "name": english_name(target)},
        },
    }
