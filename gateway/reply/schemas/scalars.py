"""Strings and numbers: which constants fit them, and how much of them llguidance can enforce."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cache
from typing import Any, TypeVar, overload

from gateway.cancellation import CheckWanted
from gateway.reply.lark_json import number_grammar, string_grammar
from gateway.reply.lark_strings import string_terminal
from gateway.reply.limits import LONGEST_FORCED, MOST_PATTERNS
from gateway.reply.matching import Verdict, checker, probe
from gateway.reply.schemas.branches import (
    UNLIMITED,
    Bound,
    Conjunction,
    KeyRule,
    Number,
    Text,
)
from gateway.reply.schemas.regexes import whole_match

_Scalar = TypeVar("_Scalar", Text, Number)

_TOO_COMPLEX = "it is too complex for a grammar"
_OUT_OF_RANGE = "the number is out of a grammar's range"
# If a branch fails as it is, its keywords are given up in this order: the fields then left unset.
_TEXT_STEPS: Sequence[tuple[tuple[str, ...], dict[str, Any]]] = (
    (("maxLength",), {"most": UNLIMITED}),
    (("minLength",), {"least": 0}),
    (("format",), {"formats": ()}),
    (("pattern",), {"patterns": ()}),
)
_NUMBER_STEPS: Sequence[tuple[tuple[str, ...], dict[str, Any]]] = (
    (("multipleOf",), {"multiples": ()}),
    (("maximum", "exclusiveMaximum"), {"upper": Number().upper}),
    (("minimum", "exclusiveMinimum"), {"lower": Number().lower}),
)


class Scalars:
    """It remembers llguidance's answers, for the time that one schema is read."""

    def __init__(self, check_wanted: CheckWanted) -> None:
        self._check_wanted = check_wanted
        self.whole_match = cache(whole_match)
        self._probe = cache(probe)
        self._checker = cache(checker)

    def probe(self, lark: str) -> Verdict:
        self._check_wanted()
        return self._probe(lark)

    def fitting(self, values: Iterable[Any], branch: Text | Number) -> tuple[Any, ...]:
        self._check_wanted()
        if isinstance(branch, Number):
            return tuple(value for value in values if _number_fits(value, branch))
        texts = [text for text in values if branch.least <= len(text) <= branch.most]
        texts = [text for text in texts if text not in branch.excluded]
        # One by one, since each compiles even if their intersection is too complex.
        demands = [Text(patterns=(pattern,)) for pattern in branch.patterns]
        demands += [Text(formats=(name,)) for name in branch.formats]
        for demand in demands:
            fits = self._checker(f"start: TEXT\nTEXT: {string_terminal(demand)}")
            texts = list(filter(fits, texts))
        return tuple(texts)

    def by_pattern(self, rule: KeyRule, key: str) -> Conjunction:
        """The schemas of the rule's patterns that match the key."""
        return tuple(
            node
            for pattern, node in rule.by_pattern
            if self.fitting([key], Text(patterns=(pattern,)))
        )

    @overload
    def enforceable(self, branch: Text) -> Text | None: ...
    @overload
    def enforceable(self, branch: Number) -> Number | None: ...
    def enforceable(self, branch: Text | Number) -> Text | Number | None:
        """With no more than llguidance can enforce. None if no value fits."""
        if isinstance(branch, Number):
            return _loosened(branch, self._number_verdict, _NUMBER_STEPS, _OUT_OF_RANGE)
        text = _loosened(branch, self._text_verdict, _TEXT_STEPS, _TOO_COMPLEX)
        if text is None and branch.patterns and branch.formats:
            # Generators give a time with no zone the nearest format, and check only the pattern.
            losses = branch.blame(["format"], "no string of that format fits the pattern")
            return self.enforceable(replace(branch, formats=()).losing(*losses))
        return text

    def _text_verdict(self, text: Text) -> Verdict:
        is_plain = not (text.all_patterns or text.formats)
        if is_plain and text.least <= min(text.most, LONGEST_FORCED):
            return "works"  # the usual case, for which a probe would take too long
        if len(text.patterns) > MOST_PATTERNS or (text.patterns and text.least > LONGEST_FORCED):
            return "fails"
        verdict = self.probe(f"start: {string_grammar(text)}")
        if verdict == "works" and not is_plain:
            return self.probe(f"start: TEXT\nTEXT: {string_terminal(text)}")
        return verdict

    def _number_verdict(self, number: Number) -> Verdict:
        if number == Number(number.is_integer):
            return "works"
        grammar = number_grammar(number)
        return self.probe(f"start: {grammar}") if grammar else "fails"


def higher(first: Bound, second: Bound) -> Bound:
    """The stricter of two lower bounds."""
    return max(first, second, key=lambda bound: (bound[0], not bound[1]))


def lower(first: Bound, second: Bound) -> Bound:
    """The stricter of two upper bounds."""
    return min(first, second)


def has_room(number: Number) -> bool:
    least, allows_least = number.lower
    most, allows_most = number.upper
    return least < most or (least == most and allows_least and allows_most)


def _number_fits(value: float, number: Number) -> bool:
    if isinstance(value, float) and not math.isfinite(value):
        return False
    point = (value, True)
    exact = Fraction(str(value))  # as it is written, so that 0.3 is a multiple of 0.1
    steps = [*number.multiples, 1] if number.is_integer else number.multiples
    is_within = higher(number.lower, point) == point == lower(number.upper, point)
    return is_within and all(exact % Fraction(str(step)) == 0 for step in steps)


def _loosened(
    branch: _Scalar,
    verdict_of: Callable[[_Scalar], Verdict],
    steps: Sequence[tuple[tuple[str, ...], dict[str, Any]]],
    reason: str,
) -> _Scalar | None:
    def without(chosen: Iterable[tuple[tuple[str, ...], dict[str, Any]]]) -> _Scalar:
        loosened = branch
        for keywords, fields in chosen:
            loosened = replace(loosened, **fields).losing(*branch.blame(keywords, reason))
        return loosened

    # Nothing, then each step alone, then more and more of them.
    attempts = [[], *([step] for step in steps), *(steps[:end] for end in range(2, len(steps)))]
    for attempt in attempts:
        loosened = without(attempt)
        verdict = verdict_of(loosened)
        if verdict != "fails":
            return loosened if verdict == "works" else None
    return without(steps)
