"""One message: the phrases in it that are translated, and how it is put together again."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count, groupby

from gateway.translation.documents.messages.accelerators import Marker, accelerator_of
from gateway.translation.documents.messages.nested import nested_texts
from gateway.translation.documents.messages.prose import is_prose
from gateway.translation.documents.messages.syntax import Syntax, combined
from gateway.translation.documents.messages.tokens import Boundary, Tokens, Wrap
from gateway.translation.documents.segments import (
    Inline,
    Kept,
    Mark,
    merged,
    source_of,
)
from gateway.translation.documents.tag_pairs import paired

_HTML = Syntax(escapes={"&": "&amp;"}, reserved="<")
_SIGN_OF_HTML = re.compile(r"</[a-z]|&(?:amp|lt|gt|quot|nbsp);")
_BARE_AMPERSAND = re.compile(r"&(?!#?\w++;)")


class UnwritableError(Exception):
    """The translation would break the program that shows it. The message gives the reason."""


@dataclass(eq=False, slots=True)
class Phrase:
    source: list[Inline]
    translation: list[Inline]


@dataclass(frozen=True, eq=False, slots=True)
class Choice(Kept):
    """A placeholder with messages of its own in it, such as the branches of a plural."""

    parts: Sequence["str | Message"]


class Message:
    def __init__(
        self,
        pieces: Sequence[str | Choice],
        syntax: Syntax,
        markers: str = "",
        *,
        is_nested: bool = False,
    ) -> None:
        """`markers` are the signs with which its file marks an accelerator."""
        self.source = source_of(pieces)
        self._nested: dict[Inline, Sequence[str | Message]] = {
            piece: piece.parts for piece in pieces if isinstance(piece, Choice)
        }
        self._accelerator = None if self._nested else accelerator_of(self.source, markers)
        if key := self._accelerator:
            pieces = [self.source[: key.position] + self.source[key.position + 1 :]]
            syntax = combined(syntax, Syntax(escapes={key.marker: key.marker * 2}))
        if _SIGN_OF_HTML.search(self.source) and not _BARE_AMPERSAND.search(self.source):
            syntax = combined(syntax, _HTML)
        self._tokens = Tokens(syntax)
        self._markup = self._tokens.markup_in(_flattened(pieces))
        inlines: list[Inline] = []
        for piece in pieces:
            inlines += self._tokens.read(piece) if isinstance(piece, str) else [piece]
        self._parts = list(_parts_of(inlines))
        if not is_nested:
            for mark in self._marks:
                if parts := _with_nested_messages(mark.source, syntax):
                    self._nested[mark] = parts

    @property
    def phrases(self) -> Iterator[Phrase]:
        yield from (part for part in self._parts if isinstance(part, Phrase))
        for parts in self._nested.values():
            for part in parts:
                if isinstance(part, Message):
                    yield from part.phrases

    @property
    def is_changed(self) -> bool:
        return any(phrase.translation != phrase.source for phrase in self.phrases)

    def written(self) -> str:
        if not self.is_changed:
            return self.source
        pieces = self._pieces()
        plain = [piece for piece in pieces if not isinstance(piece, Marker)]
        if self._tokens.markup_in(_flattened(plain)) != self._markup:
            raise UnwritableError("its translation would have other placeholders or tags")
        return "".join(self._with_arguments_in_order(pieces))

    @property
    def _marks(self) -> Iterator[Mark]:
        """In the order of the source, without the choices."""
        for part in self._parts:
            inlines = part.source if isinstance(part, Phrase) else [part]
            yield from (each for each in inlines if not isinstance(each, str | Choice))

    def _pieces(self) -> list[Inline]:
        """Marks, and text that is escaped."""
        pieces: list[Inline] = []
        accelerator = self._accelerator
        for part in self._parts:
            if isinstance(part, Mark):
                pieces.append(part)
                continue
            inlines = _tidied(part.translation)
            if not inlines:
                raise UnwritableError("its translation is empty")
            if accelerator:
                inlines = accelerator.put_into(inlines)
                accelerator = None
            for index, inline in enumerate(inlines):
                pieces.append(self._escaped(inline, index) if isinstance(inline, str) else inline)
        return pieces

    def _escaped(self, text: str, index: int) -> str:
        syntax = self._tokens.syntax
        if syntax.quotes_with_apostrophe and "'" not in syntax.escapes:
            # The typographic ones are right whether or not the program reads ICU's quoting.
            text = re.sub(r"(?<=\s)'\Z", "‘", text)
            text = re.sub(r"'\Z|'(?=['<#|])|(?<=')'" + (r"|\A'" if index else ""), "’", text)
        return self._tokens.escaped(text)

    def _with_arguments_in_order(self, pieces: list[Inline]) -> Iterator[str]:
        """Placeholders that take the next argument are numbered if they have changed places."""
        before = [mark for mark in self._marks if self._is_unnumbered(mark)]
        numbered: dict[Inline, str] = {}
        if before != [piece for piece in pieces if self._is_unnumbered(piece)]:
            numbers = count(1)
            numbered = {mark: self._numbered(self._written(mark), numbers) for mark in before}
        for piece in pieces:
            yield numbered.get(piece) or self._written(piece)

    def _written(self, inline: Inline) -> str:
        parts = self._nested.get(inline) or [source_of([inline])]
        return "".join(part if isinstance(part, str) else part.written() for part in parts)

    def _is_unnumbered(self, inline: Inline) -> bool:
        if isinstance(inline, str | Choice):
            return False
        return any(map(self._takes_next, self._tokens.placeholders.finditer(inline.source)))

    def _takes_next(self, found: re.Match[str]) -> bool:
        return bool(found["placeholder"] and re.match(self._tokens.syntax.unnumbered, found[0]))

    def _numbered(self, source: str, numbers: Iterator[int]) -> str:
        numbering = self._tokens.syntax.numbering
        if not numbering:
            raise UnwritableError("its translation reorders placeholders that have no numbers")
        return self._tokens.placeholders.sub(
            lambda found: numbering(found[0], numbers) if self._takes_next(found) else found[0],
            source,
        )


def _with_nested_messages(markup: str, syntax: Syntax) -> list[str | Message]:
    """Empty if there are none."""
    parts: list[str | Message] = []
    done = 0
    for nested in nested_texts(markup):
        if is_prose(nested.text):
            # Only the whole message can count its arguments.
            own_syntax = replace(combined(syntax, nested.syntax), numbering=None)
            parts.append(markup[done : nested.start])
            parts.append(Message([nested.text], own_syntax, is_nested=True))
            done = nested.end
    return [*parts, markup[done:]] if parts else []


def _flattened(pieces: Sequence[Inline]) -> str:
    """A choice is checked by its own messages."""
    return source_of("{0}" if isinstance(piece, Choice) else piece for piece in pieces)


def _parts_of(inlines: list[Inline]) -> Iterator[Mark | Phrase]:
    """White space around a phrase is no part of it, so line ends at the edges always match."""
    for is_boundary, run in groupby(inlines, lambda inline: isinstance(inline, Boundary)):
        if is_boundary:
            yield Boundary(source_of(run))
            continue
        before, phrase, after = _split_edges(merged(paired(run)))
        yield Boundary(before)
        if phrase:
            yield Phrase(phrase, phrase)
        yield Boundary(after)


def _split_edges(inlines: list[Inline]) -> tuple[str, list[Inline], str]:
    before = after = ""
    if inlines and isinstance(first := inlines[0], str):
        inlines[0] = first.lstrip()
        before = first[: len(first) - len(first.lstrip())]
    if inlines and isinstance(last := inlines[-1], str):
        inlines[-1] = last.rstrip()
        after = last[len(last.rstrip()) :]
    return before, merged(inlines), after


def _tidied(translation: list[Inline]) -> list[Inline]:
    """A line break takes the place of the space beside it, and is dropped at an edge."""
    lines: list[Inline] = []
    wrap: list[Inline] = []
    for is_wrap, run in groupby(translation, lambda inline: isinstance(inline, Wrap)):
        if is_wrap:
            wrap = list(run)[:1]
        elif line := _split_edges(merged(run))[1]:
            lines += [*wrap, *line] if lines else line
    return lines
