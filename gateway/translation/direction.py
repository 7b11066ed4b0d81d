"""From which language into which: as the request names them, or as the text shows."""

from dataclasses import dataclass

from gateway.translation.detection import Detection, detect
from gateway.translation.formats import TranslationFormat
from gateway.translation.languages import Detector, closest, english_name, resolve
from gateway.translation.scripts import has_letters, share_in_script

SURE = 0.95  # the probability that it takes to skip a translation
DISPROVED = 0.01  # under this probability, the language that a request names is doubted
SOME_LETTERS = 0.25  # names and terms in Latin letters may be most of a text in another script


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
    sample = text[: detector.SAMPLE]
    if source.casefold() in ("", "auto"):
        return _detected(form, detector, sample, target, params[1])
    return _named(form, detector, sample, source, target, params)


def _named(
    form: TranslationFormat,
    detector: Detector,
    text: str,
    source: str,
    target: str,
    params: tuple[str, str],
) -> Direction:
    source_param, target_param = params
    for offered in (form.targets, form.sources or ()):
        code = closest(target, offered)
        if code and code == closest(source, offered):
            warning = None
            if other := _other_language(detector, text, code):
                warning = (
                    f"The text seems to be {english_name(other)}, but {source_param} and "
                    f"{target_param} are both {english_name(code)}, so it is returned as it is."
                )
            return Direction(code, code, warning=warning, keeps_text=True)

    target = resolve(target, form.targets, target_param)
    source = resolve(source, form.sources, source_param, any_script=True)
    # A model that reads any language is not misled, nor is the detector's load worth it.
    other = detect(detector, text, [source]).other if form.sources else None
    if not other:
        return Direction(source, target)
    if not closest(other, form.sources, any_script=True):
        return Direction(source, target, warning=_unreadable(other, source))
    if share_in_script(text, source) < SOME_LETTERS:
        warning = (
            f"The text seems to be {english_name(other)}. It was read as "
            f"{english_name(source)}, as {source_param} says."
        )
        return Direction(source, target, warning=warning)
    return Direction(source, target)  # the user tells close languages apart better than we do


def _other_language(detector: Detector, text: str, named: str) -> str | None:
    """The language that the text seems to be in, if it can hardly be in the named one."""
    detection = detect(detector, text, [named])
    if detection.confidence < DISPROVED or share_in_script(text, named) < SOME_LETTERS:
        return detection.other
    return None


def _detected(
    form: TranslationFormat, detector: Detector, text: str, target: str, target_param: str
) -> Direction:
    detection = detect(detector, text, form.sources)
    code = closest(target, form.targets)
    if code is None:
        # Nothing can be translated into a language that the model only reads.
        if not detection.other and closest(target, form.sources or ()) == detection.language:
            return _kept(detection, text)
    elif _is_surely_in(detector, text, code, form):
        return _kept(detect(detector, text, [code]), text)

    target = resolve(target, form.targets, target_param)
    warning = detection.other and _unreadable(detection.other, detection.language)
    return Direction(detection.language, target, detection.confidence, warning)


def _is_surely_in(detector: Detector, text: str, code: str, form: TranslationFormat) -> bool:
    """Not if the code asks for a region or a script that the text may lack."""
    likeliest, probability = detector.rank(text)[0]
    if probability < SURE or closest(likeliest, form.targets) != code:
        return False
    return share_in_script(text, code) > SOME_LETTERS


def _kept(detection: Detection, text: str) -> Direction:
    """A guess never skips a translation in silence."""
    code = detection.language
    warning = None
    if has_letters(text):
        warning = (
            f"The text seems to be {english_name(code)} already, so it is returned as it is. "
            "If it is not, name its language."
        )
    return Direction(code, code, detection.confidence, warning, keeps_text=True)


def _unreadable(language: str, source: str) -> str:
    return (
        f"The text seems to be {english_name(language)}, which this model does not translate "
        f"from. It was read as {english_name(source)}."
    )
