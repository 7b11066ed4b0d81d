"""Turns the source of a sentence into inlines, and its translation into source again."""

import html
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from html.entities import html5

from gateway.translation.documents.html.spacing import Gap, place
from gateway.translation.documents.segments import Anchor, Inline, Kept, Mark, merged, text_of
from gateway.translation.protected import protected_spans

_REFERENCE = r"&(?:#[0-9]{1,32};?|#[xX][0-9a-fA-F]{1,32};?|[A-Za-z][A-Za-z0-9]{0,31};?)"
_UNIT = re.compile(rf"{_REFERENCE}|.", re.DOTALL)
_SPACES = re.compile(r"\s+")
_ESCAPES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}
_QUOTES = {'"': "&quot;", "'": "&#39;"}
# A brace that would open a template's tag, by itself or with the mark after it.
_TEMPLATE_START = re.compile(r"\{(?=[{%#]|\Z)")
# Models drop these or spell them out, as they do symbols.
_SIGNS = "…§¶†‡•·"


class Break(Anchor):
    """A `<br>` in mid-sentence, with the white space around it. A space stands before it."""

    __slots__ = ()


class Text:
    """Built from left to right. It remembers how the source spelled its characters and spaces."""

    def __init__(self, quote: str | None, ascii_only: bool) -> None:
        """`quote` is that of the attribute that it stands in."""
        self.inlines: list[Inline] = []
        self._quote = quote
        self._ascii_only = ascii_only
        self._spellings = dict(_ESCAPES)
        if quote:
            self._spellings[quote] = _QUOTES[quote]
        self._gaps: list[Gap] = []
        self._length = 0

    def add_mark(self, mark: Mark) -> None:
        if isinstance(mark, Break):
            self._add(" ")
        self.inlines.append(mark)

    def add_source(self, source: str) -> None:
        sources, characters = self._decoded(source)
        text = "".join(characters)
        done = 0
        # Escaping would change an address that has a bare `&`.
        for start, end in protected_spans(text) if re.search("[&<>]", source) else ():
            spelled = "".join(sources[start:end])
            if re.search("[&<>]", spelled):
                self._add_words(text[done:start], sources[done:start])
                self.add_mark(Kept(spelled))
                done = end
        self._add_words(text[done:], sources[done:])

    def write(self, translation: Sequence[Inline], sources: Mapping[Mark, str]) -> str:
        """`sources` has the marks that are not to be written as they were."""
        translation = merged(translation)
        placed, left_over = place(self._gaps, text_of(self.inlines), text_of(translation))
        pieces = []
        offset = 0
        for index, inline in enumerate(translation):
            if not isinstance(inline, str):
                pieces.append(sources.get(inline, inline.source))
                continue
            spelled = (placed.get(at) or self._spell(c) for at, c in enumerate(inline, offset))
            piece = _TEMPLATE_START.sub("&#123;", "".join(spelled))
            offset += len(inline)
            if any(isinstance(mark, Break) for mark in translation[index + 1 : index + 2]):
                piece = piece.removesuffix(" ")
            pieces.append(piece)
        return "".join(pieces) + left_over

    def _decoded(self, source: str) -> tuple[Sequence[str], Sequence[str]]:
        """For each character that a reader sees, its source; and those characters."""
        if "&" not in source:
            return source, source
        sources = []
        characters = []
        for unit in _UNIT.findall(source):
            for spelled, character in self._characters(unit):
                sources.append(spelled)
                characters.append(character)
        return sources, characters

    def _characters(self, unit: str) -> Iterator[tuple[str, str]]:
        decoded = html.unescape(unit) if len(unit) > 1 else unit
        is_named = unit[1:2].isalpha()
        if is_named and unit.endswith(";") and (unit[1:] not in html5 or len(decoded) > 1):
            yield unit, "\ufffc"
        elif is_named and not unit.endswith(";") and (self._quote or decoded == unit):
            yield from zip(unit, unit, strict=True)
        elif not decoded:
            yield unit, "\ufffc"
        else:
            # `&copy2024` is a reference and some text.
            rest = decoded[1:]
            yield unit.removesuffix(rest), decoded[0]
            yield from zip(rest, rest, strict=True)

    def _add_words(self, text: str, sources: Sequence[str]) -> None:
        done = 0
        for space in _SPACES.finditer(text):
            self._add_word(text[done : space.start()], sources[done : space.start()])
            spelled = "".join(sources[space.start() : space.end()])
            if spelled.strip(" "):
                is_visible = bool(spelled.strip(" \t\r\n\f"))
                self._gaps.append(Gap(self._length, _ended(spelled), is_visible))
            self._add(" ")
            done = space.end()
        self._add_word(text[done:], sources[done:])

    def _add_word(self, word: str, sources: Sequence[str]) -> None:
        if len("".join(sources)) == len(word):
            self._add(word)
            return
        for character, spelled in zip(word, sources, strict=True):
            if spelled == character:
                self._add(character)
            elif mark := _mark_for(character):
                self.add_mark(mark(_ended(spelled)))
            else:
                if not (character.isascii() and character.isalnum()):
                    self._spellings[character] = _ended(spelled)
                self._add(character)

    def _add(self, text: str) -> None:
        self.inlines.append(text)
        self._length += len(text)

    def _spell(self, character: str) -> str:
        if character in self._spellings:
            return self._spellings[character]
        if self._ascii_only and not character.isascii():
            return f"&#{ord(character)};"
        return character


def _mark_for(character: str) -> type[Mark] | None:
    """For a character that the source wrote as a reference."""
    category = unicodedata.category(character)
    if category in ("Cc", "Cf"):
        return Anchor
    is_symbol = category[0] == "S" or category == "No" or character in _SIGNS
    return Kept if is_symbol and not character.isascii() else None


def _ended(spelled: str) -> str:
    """A reference with no semicolon could run into the word that now follows it."""
    return f"{spelled};" if "&" in spelled and spelled[-1].isalnum() else spelled
