"""From which language into which: as the request names them, or as the text shows."""

from dataclasses import dataclass

from gateway.translation.formats import TranslationFormat
from gateway.translation.languages import Detector, closest, english_name, resolve

# A warning about the source language needs this probability, and this many characters.
SURE = 0.99
ENOUGH_TEXT = 40


@dataclass(frozen=True)
class Direction:
    source: str
    target: str
    confidence: float | None = None  # only if the source was detected
    warning: str | None = None
    keeps_text: bool = False  # the text is in the target language already, so no model runs


def direction(
    form: TranslationFormat,
    detector: Detector,
    text: str,
    source: str,
    target: str,
    params: tuple[str, str],
) -> Direction:
    source_param, target_param = params
    target = resolve(target, form.targets, target_param)
    if source.casefold() not in ("", "auto"):
        return Direction(resolve(source, form.sources, source_param, any_script=True), target)

    ranked = detector.rank(text)
    source, confidence = _likeliest_source(ranked, form)
    likeliest, highest_confidence = ranked[0]
    warning = None
    if highest_confidence > SURE and confidence < SURE and len(text) >= ENOUGH_TEXT:
        warning = (
            f"The text seems to be {english_name(likeliest)}, which this model does not translate "
            f"from. It was read as {english_name(source)}."
        )
    return Direction(source, target, confidence, warning)


def _likeliest_source(
    ranked: list[tuple[str, float]], form: TranslationFormat
) -> tuple[str, float]:
    """The first of the detected languages that the model translates from."""
    for detected, probability in ranked:
        if code := closest(detected, form.sources, any_script=True):
            return code, probability
    return "en", 0.0
