"""The inner form of every document: its prose as segments, and a way to write them back.

A segment is text with marks in it. The text is as a reader of the document sees it, with no
escapes. A mark stands for whatever must come back byte for byte.

A translated segment has each mark of its source exactly once. Marks may have changed places, but
each is still directly inside the same pair, pairs still nest, and anchors keep their order.
Its text may hold any character, but no control character or line break that the source lacked.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Protocol


@dataclass(frozen=True, eq=False, slots=True)
class Mark:
    """Two marks are never equal, so a format may use them as keys, or subclass them."""

    source: str  # as it stands in the file


class Kept(Mark):
    """Part of its sentence, as a word is: a code span, a placeholder, an address."""

    __slots__ = ()


class Anchor(Mark):
    """No part of its sentence: a bookmark, a footnote's number, the end of a cue.

    It comes back between words, about as far into the sentence as it was. It does not part the
    words around it, so one that does (a line break) needs a space beside it.
    """

    __slots__ = ()


class Opening(Mark):
    """With its `Closing`, it encloses text that is translated: emphasis, a link's text."""

    __slots__ = ()


class Closing(Mark):
    __slots__ = ()


Inline = str | Mark


@dataclass(frozen=True, slots=True)
class Segment:
    """A paragraph, a cell, a message. A line break or a tab in its text ends a sentence."""

    inlines: Sequence[Inline]
    # Its translation needs no escapes and no wrapping, so it is streamed without `write`.
    verbatim: bool = False


class Document(Protocol):
    """It is written once: `before` and `write` for each segment in order, and then `end`.

    The pieces join to the translated file. A format that cannot be written piece by piece gives
    empty ones, and the whole file at the end.
    """

    @property
    def segments(self) -> Sequence[Segment]: ...

    @property
    def warnings(self) -> Sequence[str]:
        """What is left untranslated, and why. Writing may add to them."""

    def before(self, index: int) -> str:
        """What stands between a segment and the one before it."""

    def write(self, index: int, translation: Sequence[Inline]) -> str:
        """The translation, escaped. One that equals its source gives the source's own bytes."""

    def end(self) -> str | bytes:
        """The rest of the text, or the whole of a binary file."""


class DocumentError(Exception):
    """The input is not a document of its format, or is over a limit. The message says where."""


def merged(inlines: Iterable[Inline]) -> list[Inline]:
    """With no empty text and no two texts in a row, so that equal content compares equal."""
    result: list[Inline] = []
    for is_text, run in groupby(inlines, lambda inline: isinstance(inline, str)):
        if not is_text:
            result += run
        elif text := source_of(run):
            result.append(text)
    return result


def source_of(inlines: Iterable[Inline]) -> str:
    """Text as it is, and marks as they stood in the file."""
    return "".join(inline if isinstance(inline, str) else inline.source for inline in inlines)


def text_of(inlines: Iterable[Inline]) -> str:
    """Without the marks."""
    return "".join(inline for inline in inlines if isinstance(inline, str))


def has_letters(inline: Inline) -> bool:
    """A mark has none."""
    return isinstance(inline, str) and any(map(str.isalpha, inline))


def stripped(inlines: Iterable[Inline], characters: str | None = None) -> list[Inline]:
    """As `str.strip`, of the text at either end."""
    result = list(inlines)
    if result and isinstance(result[0], str):
        result[0] = result[0].lstrip(characters)
    if result and isinstance(result[-1], str):
        result[-1] = result[-1].rstrip(characters)
    return merged(result)
