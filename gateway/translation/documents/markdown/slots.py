"""The slots of a passage: first the prose inside its marks, and then its own."""

import re
from collections.abc import Callable, Iterator, Sequence

from markdown_it.common.utils import unescapeAll

from gateway.errors import quoted
from gateway.translation.documents import html
from gateway.translation.documents.markdown import escaping
from gateway.translation.documents.markdown.blocks import Kind
from gateway.translation.documents.markdown.excerpts import Excerpt, Span, inner_slot, outer_slot
from gateway.translation.documents.markdown.inline_rules import ATTRIBUTES
from gateway.translation.documents.markdown.parser import Parser, Piece
from gateway.translation.documents.markdown.passages import read_passage
from gateway.translation.documents.markdown.writer import IMPLICIT_LABEL, Writer
from gateway.translation.documents.segments import Inline, Segment, has_letters, source_of, text_of
from gateway.translation.documents.spliced import Slot

_OPENING_QUOTES = {'"': '"', "'": "'", ")": "("}
_FINAL_ATTRIBUTES = re.compile(rf"{ATTRIBUTES}\Z")
_BARE_PIPE = re.compile(r"(?<!\\)((?:\\\\)*+)\|")

Write = Callable[[Sequence[Inline]], str]


def passage_slots(excerpt: Excerpt, kind: Kind, parser: Parser, warnings: list[str]) -> list[Slot]:
    parsed = parser.inlines(excerpt.text)
    slots = []
    for piece in parsed:
        if isinstance(piece, Piece):
            for inner in _inner_prose(piece, excerpt, parser, warnings):
                if _has_letters(inner.segment):
                    write = _with_pipes(inner.write, escaping.pipe(excerpt, kind == "cell"))
                    span = (inner.start, inner.end)
                    slots.append(inner_slot(excerpt, span, inner.segment, write))
    passage = read_passage(excerpt, parsed)
    segment = Segment(passage.inlines)
    if slots or _has_letters(segment):
        slots.append(outer_slot(excerpt, segment, Writer(passage, kind, parser, warnings).write))
    return slots


def definition_slots(last_line: Excerpt, warnings: list[str]) -> list[Slot]:
    """For the title of a link's definition."""
    span = _title_span(last_line.text, 0, len(last_line.text))
    if span is None:
        problem = "a link's title has several lines, and is not translated"
        warnings.append(f"In {quoted(last_line.text)}, {problem}.")
        return []
    title = _title(last_line.text, span)
    start, end = map(last_line.position, span)
    return [Slot(start, end, title.segment, title.write)]


def _inner_prose(
    piece: Piece, excerpt: Excerpt, parser: Parser, warnings: list[str]
) -> Iterator[Slot]:
    """At offsets in the excerpt."""
    target_start = piece.start
    if piece.kind == "html_inline" and "=" in piece.source:
        for slot in html.slots(piece.source, warnings):
            write = _in_inline_tag(slot.write)
            yield Slot(piece.start + slot.start, piece.start + slot.end, slot.segment, write)
    elif piece.kind == "note":
        yield _label(excerpt, (piece.start + 2, piece.end - 1), parser, warnings)
    elif piece.kind == "image":
        target_start = piece.start + len("![") + len(piece.text)
        yield _description(excerpt, (piece.start + 2, target_start), piece.end, parser, warnings)
    if piece.has_title and excerpt.text.startswith("](", target_start):
        attributes = _FINAL_ATTRIBUTES.search(excerpt.text, target_start, piece.end)
        end = attributes.start() if attributes else piece.end
        if span := _title_span(excerpt.text, target_start, end - len(")")):
            yield _title(excerpt.text, span)


def _label(excerpt: Excerpt, span: Span, parser: Parser, warnings: list[str]) -> Slot:
    part = excerpt.part(*span)
    passage = read_passage(part, parser.inlines(part.text))
    return Slot(*span, Segment(passage.inlines), Writer(passage, "label", parser, warnings).write)


def _description(
    excerpt: Excerpt, span: Span, end: int, parser: Parser, warnings: list[str]
) -> Slot:
    """An image that finds its definition by its description gets that as a label."""
    slot = _label(excerpt, span, parser, warnings)
    implicit = IMPLICIT_LABEL.match(excerpt.text, slot.end, end)
    if not implicit:
        return slot
    label = " ".join(excerpt.text[slot.start : slot.end].split())

    def write(translation: Sequence[Inline]) -> str:
        return f"{slot.write(translation)}][{label}]"

    return Slot(slot.start, implicit.end(), slot.segment, write)


def _title_span(text: str, start: int, end: int) -> Span | None:
    """Inside the quotes that end a stretch. A title holds its own kind only escaped."""
    end = start + len(text[start:end].rstrip()) - 1
    opening = _OPENING_QUOTES.get(text[end])
    at = text.rfind(opening, start, end) if opening else -1
    while opening and at > start and not text[at - 1].isspace():
        at = text.rfind(opening, start, at)
    return (at + 1, end) if at >= start else None


def _title(text: str, span: Span) -> Slot:
    start, end = span
    quotes = text[start - 1] + text[end]
    segment = Segment([unescapeAll(text[start:end]).replace("\n", " ")])
    return Slot(*span, segment, lambda translation: escaping.title(source_of(translation), quotes))


def _has_letters(segment: Segment) -> bool:
    return has_letters(text_of(segment.inlines))


def _in_inline_tag(write: Write) -> Write:
    """A new backtick could close a code span that a stray one opened before the tag."""

    def write_value(translation: Sequence[Inline]) -> str:
        return write(translation).replace("\n", " ").replace("`", "&#96;")

    return write_value


def _with_pipes(write: Write, pipe: str) -> Write:
    return lambda translation: _BARE_PIPE.sub(lambda match: match[1] + pipe, write(translation))
