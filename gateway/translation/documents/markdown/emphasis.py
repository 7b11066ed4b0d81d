"""Keeps emphasis what it is after words have moved, by CommonMark's rules of flanking."""

from collections.abc import Sequence
from dataclasses import replace

from markdown_it.common.utils import isMdAsciiPunct, isPunctChar

from gateway.translation.documents.markdown.parser import Piece
from gateway.translation.documents.segments import Inline, merged, source_of

_TAGS = {
    "em_open": "<em>",
    "em_close": "</em>",
    "strong_open": "<strong>",
    "strong_close": "</strong>",
    "s_open": "<del>",
    "s_close": "</del>",
}


def is_emphasis(inline: Inline, side: str = "") -> bool:
    return isinstance(inline, Piece) and inline.kind in _TAGS and inline.kind.endswith(side)


def without_empty(inlines: Sequence[Inline]) -> list[Inline]:
    """With no white space just inside a delimiter, and no emphasis of nothing."""
    result: list[Inline] = []
    for inline in _spaces_outside(_spaces_outside(inlines, "_open")[::-1], "_close")[::-1]:
        if result and is_emphasis(inline, "_close") and is_emphasis(result[-1], "_open"):
            result.pop()
        else:
            result.append(inline)
    return merged(result)


def flanked(inlines: Sequence[Inline]) -> list[Inline]:
    opened = _flanked_side(inlines, "_open")
    return _with_asterisks(merged(_flanked_side(opened[::-1], "_close")[::-1]))


def as_tags(inlines: Sequence[Inline]) -> list[Inline]:
    """For what delimiters cannot say, such as two emphases that touch."""
    return [
        Piece(_TAGS[inline.kind], "html_inline", start=-1)
        if isinstance(inline, Piece) and is_emphasis(inline)
        else inline
        for inline in inlines
    ]


def _spaces_outside(inlines: Sequence[Inline], side: str) -> list[Inline]:
    """Closing delimiters are done on the reversed list, where they too come before their text."""
    result: list[Inline] = []
    delimiters: list[Inline] = []
    for inline in inlines:
        if is_emphasis(inline, side):
            delimiters.append(inline)
        elif _is_space(inline):
            result.append(inline)
        else:
            if isinstance(inline, str) and delimiters:
                rest = inline.lstrip() if side == "_open" else inline.rstrip()
                space, inline = _cut(inline, len(inline) - len(rest), side)
                result += merged([space])
            result += [*delimiters, inline]
            delimiters = []
    return result + delimiters


def _flanked_side(inlines: Sequence[Inline], side: str) -> list[Inline]:
    """A delimiter with a letter outside needs a letter inside: `**Note:**this` is no emphasis."""
    result: list[Inline] = []
    delimiters: list[Inline] = []
    inner = 0 if side == "_open" else -1
    for inline in inlines:
        if is_emphasis(inline, side):
            delimiters.append(inline)
            continue
        outside = source_of(result[-1:])[-1 - inner] if result else " "
        if delimiters and _is_letter(outside) and not _is_letter(source_of([inline])[inner]):
            text = inline if isinstance(inline, str) else ""
            ordered = text if side == "_open" else text[::-1]
            length = next((at for at, each in enumerate(ordered) if _is_letter(each)), 0)
            if length:
                punctuation, inline = _cut(text, length, side)
                result.append(punctuation)
            else:
                result.append(" ")
        result += [*delimiters, inline]
        delimiters = []
    return result + delimiters


def _with_asterisks(inlines: list[Inline]) -> list[Inline]:
    """Underscores do not work inside a word, and Chinese has no spaces."""
    openings = []
    for index, inline in enumerate(inlines):
        if is_emphasis(inline, "_open"):
            openings.append(index)
        elif is_emphasis(inline, "_close"):
            first = openings.pop()
            before = source_of(inlines[first - 1 : first])[-1:]
            after = source_of(inlines[index + 1 : index + 2])[:1]
            if any(map(_is_letter, before + after)):
                for at in (first, index):
                    piece = inlines[at]
                    assert isinstance(piece, Piece)
                    inlines[at] = replace(piece, source=piece.source.replace("_", "*"))
    return inlines


def _cut(text: str, length: int, side: str) -> tuple[str, str]:
    """The characters next to the delimiter, and the rest."""
    if side == "_open":
        return text[:length], text[length:]
    return text[len(text) - length :], text[: len(text) - length]


def _is_space(inline: Inline) -> bool:
    if isinstance(inline, Piece):
        return inline.kind == "break"
    return source_of([inline]).isspace()


def _is_letter(character: str) -> bool:
    return not (character.isspace() or isMdAsciiPunct(ord(character)) or isPunctChar(character))
