"""Turns the content of a paragraph, a heading or a cell into a segment."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from markdown_it.common.html_blocks import block_names

from gateway.translation.documents.markdown import line_breaks
from gateway.translation.documents.markdown.elements import tag_name
from gateway.translation.documents.markdown.excerpts import Excerpt
from gateway.translation.documents.markdown.parser import Piece
from gateway.translation.documents.segments import (
    Anchor,
    Closing,
    Inline,
    Kept,
    Mark,
    Opening,
    merged,
    text_of,
)
from gateway.translation.documents.wrapping import UNSPACED_SEAM

_ANCHORS = ("footnote", "note", "statement", "attributes")
_STYLES = ("a", "b", "i", "u", "em", "strong", "span", "font", "small", "sub", "sup", "wbr")
_BLANKS = re.compile(r" *(?:\n)?")


@dataclass(slots=True)
class Passage:
    excerpt: Excerpt
    inlines: list[Inline] = field(default_factory=list)
    pieces: dict[Mark, Piece] = field(default_factory=dict)
    # By the line that they start on.
    layouts: dict[int, line_breaks.Layout] = field(default_factory=dict)
    # For the characters that the author always wrote as an entity or with a backslash.
    spellings: dict[str, str] = field(default_factory=dict)


def read_passage(excerpt: Excerpt, parsed: Sequence[Inline]) -> Passage:
    passage = Passage(excerpt)
    parsed = _with_breaks(excerpt, parsed)
    pairs = _tag_pairs(parsed)
    wrapped: dict[int, int] = {}
    first_line = 0
    for inline in parsed:
        if not isinstance(inline, Piece):
            passage.inlines.append(inline)
        elif inline.kind == "softbreak":
            wrapped.setdefault(first_line, excerpt.line_at(inline.start))
            around = _neighbours(excerpt.text, inline)
            passage.inlines.append("" if UNSPACED_SEAM.match(around) else " ")
        elif inline.kind == "text_special" and _is_text(inline, excerpt.text):
            passage.inlines.append(inline.text)
            if _is_habit(inline):
                passage.spellings[inline.text] = inline.source
        else:
            role = pairs.get(inline) or _role(inline)
            mark = role(excerpt.written(inline.start, inline.end))
            passage.pieces[mark] = inline
            passage.inlines.append(mark)
            if inline.kind == "break":
                passage.inlines.append("\n")
                if "\n" in inline.source:
                    first_line = excerpt.line_at(inline.end)
    for character in set(text_of(parsed)):
        passage.spellings.pop(character, None)
    passage.inlines = merged(passage.inlines)
    passage.layouts = line_breaks.layouts(excerpt, wrapped)
    return passage


def _with_breaks(excerpt: Excerpt, parsed: Sequence[Inline]) -> list[Inline]:
    """A line break that stays becomes a `break`, with a list marker that follows it."""
    meant = line_breaks.meant_breaks(excerpt, parsed)
    result: list[Inline] = []
    for inline in parsed:
        last = result[-1] if result else None
        after_break = isinstance(last, Piece) and last.kind == "break"
        if isinstance(inline, Piece):
            if inline.kind == "softbreak" and after_break:
                _extend(result, inline.source)
            elif _is_break(inline) or (
                inline.kind == "softbreak" and excerpt.line_at(inline.start) in meant
            ):
                result.append(replace(inline, kind="break"))
            else:
                result.append(inline)
        elif isinstance(last, Piece) and after_break and isinstance(inline, str):
            pattern = line_breaks.MARKER if last.source.endswith("\n") else _BLANKS
            start = pattern.match(excerpt.text, last.end, last.end + len(inline) + 1)
            length = min(len(start[0]), len(inline)) if start else 0
            _extend(result, inline[:length])
            result.append(inline[length:])
        else:
            result.append(inline)
    return merged(result)


def _extend(inlines: list[Inline], source: str) -> None:
    last = inlines[-1]
    assert isinstance(last, Piece)
    inlines[-1] = replace(last, source=last.source + source)


def _is_break(piece: Piece) -> bool:
    is_tag = piece.kind == "html_inline" and tag_name(piece.source) == "br"
    return is_tag or piece.kind == "hardbreak"


def _neighbours(text: str, piece: Piece) -> str:
    return text[piece.start - 1 : piece.start] + text[piece.end : piece.end + 1]


def _is_text(piece: Piece, text: str) -> bool:
    """An entity for a space or an invisible character is layout, unless it only joins words."""
    if piece.text == "\xa0":
        return _neighbours(text, piece).isalnum()
    return unicodedata.category(piece.text[0])[0] not in "CZ" and piece.text != "\ufffd"


def _is_habit(piece: Piece) -> bool:
    """Whether a spelling is the author's choice, and not forced by where the character stood."""
    if piece.source == piece.text or (piece.text.isascii() and piece.text.isalnum()):
        return False
    return piece.source.startswith("&") or piece.text not in ".-+()!#"


def _role(piece: Piece) -> type[Mark]:
    if piece.kind.endswith("_open"):
        return Opening
    if piece.kind.endswith("_close"):
        return Closing
    if piece.kind == "html_inline":
        # An unknown tag is mostly a word, as in "pass <name>".
        name = tag_name(piece.source)
        is_markup = name in ("", *_STYLES) or name in block_names or piece.source[1] == "/"
        return Anchor if is_markup else Kept
    return Anchor if piece.kind in ("break", *_ANCHORS) else Kept


def _tag_pairs(parsed: Sequence[Inline]) -> dict[Piece, type[Mark]]:
    """The HTML tags that enclose something, and nest with Markdown's own pairs."""
    roles: dict[Piece, type[Mark]] = {}
    levels: list[dict[str, list[Piece]]] = [{}]  # the open tags, by name, in each Markdown pair
    open_tags: list[list[Piece]] = [[]]
    for piece in parsed:
        if not isinstance(piece, Piece):
            continue
        if piece.kind.endswith("_open"):
            levels.append({})
            open_tags.append([])
        elif piece.kind.endswith("_close"):
            levels.pop()
            open_tags.pop()
        elif piece.kind != "html_inline" or not (name := tag_name(piece.source)):
            continue
        elif piece.source[1] != "/":
            levels[-1].setdefault(name, []).append(piece)
            open_tags[-1].append(piece)
        elif levels[-1].get(name):
            opening = levels[-1][name][-1]
            while (inner := open_tags[-1].pop()) is not opening:
                levels[-1][tag_name(inner.source)].pop()
            levels[-1][name].pop()
            if opening.end < piece.start:
                roles[opening] = Opening
                roles[piece] = Closing
            else:
                roles[opening] = roles[piece] = Anchor
    return roles
