"""Which of some languages a text is in, and whether it seems to be in none of them."""

from collections.abc import Collection
from dataclasses import dataclass

from gateway.translation.languages import Detector, closest

# Another language must be so many times as likely. Then about 1 in 100 short English texts is
# taken for another language, and 7 in 10 pairs of German or French words are told from English.
CLEAR_ODDS = 4


@dataclass(frozen=True)
class Detection:
    language: str  # the likeliest of those to choose from, by its code there
    confidence: float  # among all languages, so it is low for a text in another
    other: str | None = None  # a language outside the choice that is clearly likelier


def detect(detector: Detector, text: str, choice: Collection[str] | None) -> Detection:
    """`choice=None` allows any language."""
    ranked = detector.rank(text)
    likeliest, highest = ranked[0]
    for detected, probability in ranked:
        if code := closest(detected, choice, any_script=True):
            is_outdone = highest > CLEAR_ODDS * probability
            return Detection(code, probability, likeliest if is_outdone else None)
    # The detector knows none of them, so it cannot speak against them either.
    return Detection(next(iter(choice or ()), "en"), 0.0)
