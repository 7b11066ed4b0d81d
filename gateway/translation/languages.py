"""Languages as people write them, matched to the codes that a model knows."""

import math
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cached_property
from typing import Any

import langcodes

from gateway.errors import RequestError, quoted
from gateway.translation.matching import best_code
from gateway.translation.scripts import has_letters, is_traditional_chinese

_NOT_LANGUAGES = ("und", "zxx", "mul", "mis")  # unknown, none, several, other


def is_language(code: str) -> bool:
    if not langcodes.tag_is_valid(code):
        return False
    tag = langcodes.get(code)
    # MADLAD marks its tasks with the region XX, as in en_xx_simple.
    return (tag.language or "und") not in _NOT_LANGUAGES and tag.territory != "XX"


def is_language_family(code: str) -> bool:
    """Such as `roa`. The registry names them all in this way."""
    return str(langcodes.get(code).language_name()).endswith(" languages")


def english_name(code: str) -> str:
    return str(langcodes.get(code).display_name())


def closest(wanted: str, known: Collection[str] | None, *, any_script: bool = False) -> str | None:
    """The known code for `fr`, `FR`, `pt-BR`, `French` or `français`. `known=None` allows any.

    `any_script` suits a source, whose script the model sees for itself.
    """
    wanted = wanted.strip()
    for code in known or ():
        if code.casefold() == wanted.casefold():
            return code
    for tag in _candidate_tags(wanted):
        if known is None:
            return str(langcodes.standardize_tag(tag))
        if best := best_code(tag, known, any_script=any_script):
            return best
    return None


def resolve(
    wanted: str, known: Collection[str] | None, param: str, *, any_script: bool = False
) -> str:
    if code := closest(wanted, known, any_script=any_script):
        return code
    if known is None:
        raise RequestError(f"{param}: {quoted(wanted)} is not a language name or code.", param)
    raise RequestError(
        f"{param}: this model does not offer {quoted(wanted)}. It has: {', '.join(known)}.", param
    )


def _candidate_tags(wanted: str) -> Iterable[str]:
    """A short word may be both a code and a name, as "Lao" and "Ewe" are."""
    if len(wanted) > 64:
        return
    if is_language(wanted):
        yield wanted
    with suppress(LookupError):
        if is_language(named := str(langcodes.find(wanted))):
            yield named


class Detector:
    SAMPLE = 4000  # characters
    FEWEST_WRITERS = 1_000_000  # so that a long text can still show a rare language

    @cached_property
    def _identifier(self) -> Any:
        from py3langid.langid import MODEL_FILE, LanguageIdentifier

        return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)

    @cached_property
    def _priors(self) -> dict[str, float]:
        """A few letters fit many languages, and then the more widely written one is meant."""
        return {
            code: math.sqrt(langcodes.get(code).writing_population() + self.FEWEST_WRITERS)
            for code in self._identifier.nb_classes
            if is_language(code)
        }

    @property
    def languages(self) -> list[str]:
        return sorted(self._priors)

    def rank(self, text: str) -> list[tuple[str, float]]:
        """Languages with their probabilities, likeliest first. With no letters, all have 0."""
        sample = text[: self.SAMPLE]
        if not has_letters(sample):
            return [(code, 0.0) for code in sorted(self._priors, key=lambda c: -self._priors[c])]
        likelihoods = dict(self._identifier.rank(sample))
        weights = {code: likelihoods[code] * prior for code, prior in self._priors.items()}
        if is_traditional_chinese(sample):
            weights["zh-Hant"] = weights.pop("zh")
        total = sum(weights.values()) or 1.0
        ranked = sorted(weights, key=lambda code: -weights[code])
        return [(code, weights[code] / total) for code in ranked]
