"""Which line ends of a paragraph only wrap it, and which the author meant."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rich.cells import cell_len

from gateway.translation.documents.markdown.escaping import RISKY_WORD
from gateway.translation.documents.markdown.excerpts import Excerpt
from gateway.translation.documents.markdown.parser import Piece
from gateway.translation.documents.segments import Inline, Mark, has_letters, source_of
from gateway.translation.documents.text import wording
from gateway.translation.documents.wrapping import wrap

USUAL_WIDTH = 80

# What starts a line of a list that Markdown does not know as one, or a definition.
MARKER = re.compile(r"(?:[•◦▪‣*+:|-]|\d{1,3}[.)]|\(?[a-z]\)) +(?=\S)")
_SENTENCE_END = re.compile(r"[.!?:。！？：…؟।][\"'”’»)\]*_]{0,4} ?$")
_ABBREVIATION = re.compile(r"\b(?:e\.g|i\.e|vs|cf|Mrs?|Ms|Dr|Prof|St|No|Fig|[A-Z])\. ?$")
_FIELD = re.compile(r"[*_]{0,2}[^\W\d_][\w ]{0,30}(?::[*_]{0,2}|[*_]{1,2}:) ")
_BOLD_LABEL = re.compile(r"(\*\*|__)\w++(?: \w++)?[:!]?\1:?")
_NUMBER = re.compile(r"\d{1,3}[.)] ")


@dataclass(frozen=True, slots=True)
class Layout:
    """Of lines that were wrapped."""

    separator: str
    width: int
    first_width: int

    def wrap(self, inlines: Sequence[Inline]) -> list[list[Inline]]:
        return wrap(_glued(inlines), self.width, self.first_width)


def meant_breaks(excerpt: Excerpt, inlines: Sequence[Inline]) -> set[int]:
    """The lines that end with a soft break that stays."""
    lines = excerpt.text.split("\n")
    if len(lines) == 1:
        return set()
    if all(map(_is_address_line, lines)):
        return set(range(len(lines) - 1))
    has_text = _lines_with_text(excerpt, inlines)
    ends_sentence = [_ends_sentence(line) for line in lines[:-1]]
    is_sentence_a_line = all(ends_sentence)
    width = _width(lines)
    markers = [MARKER.match(line) for line in lines]
    is_list = sum(map(bool, markers)) > 1
    meant = set()
    for index, ends in enumerate(ends_sentence):
        line = lines[index]
        following = lines[index + 1]
        had_room = cell_len(line) + 1 + cell_len(following.partition(" ")[0]) < width
        starts_sentence = not following[:1].islower()
        is_item = markers[index + 1] and (is_list or ends or not _NUMBER.match(following))
        only_markup = index not in has_text and index + 1 not in has_text
        is_picture = index not in has_text and line.startswith(("![", "[![", "<img"))
        if (
            (ends and (is_sentence_a_line or (had_room and starts_sentence)))
            or is_item
            or only_markup
            or (index == 0 and _BOLD_LABEL.fullmatch(line) and following[:1].isupper())
            or (is_picture and starts_sentence)
            or (_FIELD.match(line) and _FIELD.match(following) and starts_sentence)
        ):
            meant.add(index)
    return meant


def layouts(excerpt: Excerpt, wrapped: dict[int, int]) -> dict[int, Layout]:
    """`wrapped` has, for the first line of each stretch that was wrapped, a line that wraps."""
    if not wrapped:
        return {}
    indents = [excerpt.indent]
    for line in range(len(excerpt.lines) - 1):
        indents.append(cell_len(excerpt.separator(line).lstrip("\r\n").expandtabs(4)))
    lines = excerpt.text.split("\n")
    width = _width([" " * indent + line for indent, line in zip(indents, lines, strict=True)])
    return {
        first: Layout(excerpt.separator(line), width - indents[line + 1], width - indents[first])
        for first, line in wrapped.items()
    }


def _glued(inlines: Sequence[Inline]) -> Iterator[Inline]:
    """The spaces at which a line must not be broken become marks."""
    for index, inline in enumerate(inlines):
        if not isinstance(inline, str):
            yield inline
            continue
        text = inline + source_of(inlines[index + 1 : index + 2])[:12]
        follows_first_tag = index == 1 and source_of(inlines[:1]).startswith("<")
        done = 0
        for space in re.finditer(r"[ \t]+", inline):
            starts_html_block = follows_first_tag and space.start() == 0
            if starts_html_block or "\t" in space[0] or RISKY_WORD.match(text, space.end()):
                yield from (inline[done : space.start()], Mark(space[0]))
                done = space.end()
        yield inline[done:]


def _is_address_line(line: str) -> bool:
    """Or a signature's: a few words, and names for the most part."""
    if line.isupper() or wording.word_count(line) > 6 or wording.leads_on(line):
        return False
    is_name = (line[:1].isupper() or line[:1].isdigit()) and wording.is_title(line)
    if is_name and not _ends_sentence(line):
        return True
    return wording.is_greeting(line) or wording.is_address(line)


def _ends_sentence(line: str) -> bool:
    end = line[-16:]
    return bool(_SENTENCE_END.search(end)) and not _ABBREVIATION.search(end)


def _width(lines: list[str]) -> int:
    """A line with an address may be longer than its author allows others to be."""
    plain = [cell_len(line) for line in lines if "](" not in line and "://" not in line]
    return min(max(map(cell_len, lines)), max([USUAL_WIDTH, *plain]))


def _lines_with_text(excerpt: Excerpt, inlines: Sequence[Inline]) -> set[int]:
    """With words outside of links, or with a link's text that goes on in the next line."""
    lines = set()
    offset = 0
    in_link = False
    for inline in inlines:
        if isinstance(inline, Piece):
            offset = inline.end
            if inline.kind in ("link_open", "link_close"):
                in_link = inline.kind == "link_open"
            elif inline.kind == "code_inline" or (inline.kind == "softbreak" and in_link):
                lines.add(excerpt.line_at(inline.start))
        elif not in_link and has_letters(inline):
            lines.add(excerpt.line_at(offset))
    return lines
