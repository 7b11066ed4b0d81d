"""Takes out of a segment's text what the model must not see, and leaves marks in its place."""

import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import regex

from gateway.translation.documents.segments import Inline, has_letters, merged
from gateway.translation.groups import KeptGroup
from gateway.translation.protected import protected_spans
from gateway.translation.spacing import GRAPHEME, SPACED_LETTER, UNSPACED_LETTER
from gateway.vocabulary import Vocabulary

SOFT_HYPHEN = "\u00ad"
_WORD_OR_SYMBOL = regex.compile(
    rf"(?:(?!{UNSPACED_LETTER})[\p{{L}}\p{{M}}{SOFT_HYPHEN}])+|\s|{GRAPHEME}"
)
_AS_TYPED = str.maketrans("\u00a0\u202f’\u2011", "  '-")  # typography does not change a term


@dataclass(frozen=True, eq=False, slots=True)
class UnreadableWord(KeptGroup):
    """It stays untranslated, since the vocabulary lacks one of its letters."""


class _Span(NamedTuple):
    start: int
    end: int
    mark: KeptGroup


class Masking:
    """One request's. It remembers which characters the vocabulary has."""

    def __init__(self, vocabulary: Vocabulary, glossary: Mapping[str, str]) -> None:
        self._vocabulary = vocabulary
        self._seen: set[str] = set()
        self._lacking: set[str] = set()
        self._renderings = {
            term.translate(_AS_TYPED): None if rendering == term else rendering
            for term, rendering in _with_capitals(glossary).items()
        }

    @cached_property
    def _terms(self) -> regex.Pattern[str]:
        return regex.compile(
            rf"(?:(?<!{SPACED_LETTER})|(?!{SPACED_LETTER}))\L<terms>"
            rf"(?:(?<!{SPACED_LETTER})|(?!{SPACED_LETTER}))",
            terms=list(self._renderings),
            cache_pattern=False,
        )

    def masked(self, inlines: Iterable[Inline]) -> list[Inline]:
        result: list[Inline] = []
        for inline in merged(inlines):
            result += self._masked_text(inline) if isinstance(inline, str) else [inline]
        return result

    def _masked_text(self, text: str) -> list[Inline]:
        spans = [*self._glossary_spans(text), *_protected(text), *self._lacking_spans(text)]
        result: list[Inline] = []
        done = 0
        for start, end, mark in sorted(spans, key=lambda span: (span.start, -span.end)):
            if start >= done:
                result += [text[done:start], mark]
                done = end
            elif end > done and mark.inlines == [mark.source]:  # what sticks out is kept too
                result.append(KeptGroup(text[done:end], [text[done:end]]))
                done = end
        return merged([*result, text[done:]])

    def _glossary_spans(self, text: str) -> Iterator[_Span]:
        if not self._renderings:
            return
        for term in self._terms.finditer(text.translate(_AS_TYPED)):
            written = text[term.start() : term.end()]
            yield _Span(*term.span(), KeptGroup(written, [self._renderings[term[0]] or written]))

    def _lacking_spans(self, text: str) -> Iterator[_Span]:
        characters = set(text)
        self._lacking.update(filter(self._lacks, characters - self._seen))
        self._seen |= characters
        if self._lacking.isdisjoint(characters):
            return
        end = 0
        # Neighbours make one mark, or a Chinese text would have one for each letter.
        all_units = (unit[0] for unit in _WORD_OR_SYMBOL.finditer(text, concurrent=False))
        for is_lacking, units in groupby(all_units, self._is_lacking):
            run = "".join(units)
            start = end
            end += len(run)
            if is_lacking:
                kind = UnreadableWord if has_letters(run) else KeptGroup
                yield _Span(start, end, kind(run, [run]))

    def _is_lacking(self, unit: str) -> bool:
        if self._lacking.isdisjoint(unit):
            return False
        # A letter and its accent may be known together, though not apart.
        composed = unicodedata.normalize("NFC", unit)
        return composed == unit or bool(self._vocabulary.unknown_characters(unit))

    def _lacks(self, character: str) -> bool:
        if character.isspace() or character in (SOFT_HYPHEN, "\ufeff"):
            return False
        category = unicodedata.category(character)
        if category in ("Cc", "Co") or self._vocabulary.unknown_characters(character):
            return True
        is_symbol = category[0] == "S" or category in ("No", "Nl", "Lm")
        if not is_symbol and not unicodedata.decomposition(character).startswith("<font>"):
            return False
        # A tokenizer that normalises would make 102 of 10², xn of xⁿ, and TM of ™.
        ids = self._vocabulary.encode_plain(character)
        return self._vocabulary.decode(ids).strip() != character


def _protected(text: str) -> Iterator[_Span]:
    for start, end in protected_spans(text):
        yield _Span(start, end, KeptGroup(text[start:end], [text[start:end]]))


def _with_capitals(glossary: Mapping[str, str]) -> dict[str, str]:
    """A term also counts at the start of a sentence, and in a heading."""
    renderings = {}
    for term, rendering in glossary.items():
        if term.islower():
            renderings[term.upper()] = rendering.upper()
            renderings[term.title()] = term.title() if term == rendering else _capital(rendering)
            renderings[_capital(term)] = _capital(rendering)
    return renderings | dict(glossary)


def _capital(text: str) -> str:
    """A rendering with capitals of its own, such as iPhone, stays as it was given."""
    first_word, _, _ = text.partition(" ")
    return text[:1].upper() + text[1:] if first_word.islower() else text
