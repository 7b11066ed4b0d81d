"""Languages as people write them, matched to the codes that a model knows."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cached_property
from typing import Any

import langcodes

from gateway.errors import RequestError, quoted

SAME_LANGUAGE = 20  # a greater distance between tags means another script


def is_language(code: str) -> bool:
    return bool(langcodes.tag_is_valid(code)) and code.split("_")[0] not in ("und", "zxx")


def english_name(code: str) -> str:
    return str(langcodes.get(code).display_name())


def closest(wanted: str, known: Collection[str] | None) -> str | None:
    """The known code for `fr`, `FR`, `pt-BR`, `French` or `français`. `known=None` allows any."""
    wanted = wanted.strip()
    for code in known or ():
        if code.casefold() == wanted.casefold():
            return code
    for tag in _candidate_tags(wanted):
        if known is None:
            return tag
        near = [
            (distance, code) for code in known if (distance := _distance(tag, code)) is not None
        ]
        if near:
            return min(near)[1]
    return None


def resolve(wanted: str, known: Collection[str] | None, param: str) -> str:
    if code := closest(wanted, known):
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
        yield langcodes.standardize_tag(wanted)
    with suppress(LookupError):
        yield str(langcodes.find(wanted))


def _distance(tag: str, code: str) -> int | None:
    distance: int = langcodes.tag_distance(tag, code)
    if distance <= 1:
        return distance
    # langcodes also counts a neighbouring language as near, which would swap it in silently.
    if _macrolanguage(tag) == _macrolanguage(code) and distance < SAME_LANGUAGE:
        return distance
    return None


def _macrolanguage(tag: str) -> str | None:
    return langcodes.get(tag).prefer_macrolanguage().language


class Detector:
    SAMPLE = 4000  # characters

    @cached_property
    def _identifier(self) -> Any:
        from py3langid.langid import MODEL_FILE, LanguageIdentifier

        return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)

    @property
    def languages(self) -> list[str]:
        return sorted(code for code in set(self._identifier.nb_classes) if is_language(code))

    def rank(self, text: str) -> list[tuple[str, float]]:
        """Languages with their probabilities, likeliest first."""
        ranked = self._identifier.rank(text[: self.SAMPLE])
        return [(code, float(probability)) for code, probability in ranked if is_language(code)]
