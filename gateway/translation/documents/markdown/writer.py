"""Writes a translated passage, and proves by parsing it again that it means what it should."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gateway.errors import quoted
from gateway.translation.documents.markdown import emphasis, escaping
from gateway.translation.documents.markdown.blocks import Kind
from gateway.translation.documents.markdown.parser import Parser, Piece
from gateway.translation.documents.markdown.passages import Passage
from gateway.translation.documents.segments import (
    Inline,
    Mark,
    merged,
    source_of,
    stripped,
    text_of,
)

IMPLICIT_LABEL = re.compile(r"\](?:\[\])?(?![(\[])")  # of a shortcut or collapsed reference

_AFTER_URL = re.compile(r"[?!.,:;*_~'\")]*+(?:[\s<]|$)")
_LINE_ENDS = re.compile(r"[\r\n]+")


class Writer:
    def __init__(self, passage: Passage, kind: Kind, parser: Parser, warnings: list[str]) -> None:
        self._passage = passage
        self._excerpt = passage.excerpt
        self._kind = kind
        self._parser = parser
        self._warnings = warnings

    def write(self, translation: Sequence[Inline]) -> str:
        translation = merged(translation)
        if translation == self._passage.inlines:
            return self._excerpt.written()
        pieces = self._pieces(translation)
        inlines = stripped(emphasis.without_empty(pieces), " \t")
        for content, pattern in self._attempts(inlines):
            content = self._separated(content)
            written = self._laid_out(self._escaped(content, pattern))
            if self._holds(written, content):
                if sum(map(emphasis.is_emphasis, inlines)) < sum(map(emphasis.is_emphasis, pieces)):
                    self._warn("an emphasis has no words in the translation, and is left out")
                return "".join(map(self._in_file, written))
        self._warn("the translation cannot be written as the same Markdown, so the source is kept")
        return self._excerpt.written()

    def _warn(self, problem: str) -> None:
        self._warnings.append(f"In {quoted(self._excerpt.text)}, {problem}.")

    def _pieces(self, translation: Sequence[Inline]) -> list[Inline]:
        result: list[Inline] = []
        for inline in translation:
            if isinstance(inline, Mark):
                result.append(self._passage.pieces[inline])
            else:
                after_break = bool(result) and _is(result[-1], "break")
                result.append(_LINE_ENDS.sub(" ", inline.lstrip("\n") if after_break else inline))
        return merged(result)

    def _attempts(self, inlines: list[Inline]) -> Iterator[tuple[list[Inline], re.Pattern[str]]]:
        lightest = escaping.LABEL if self._kind == "label" else escaping.LIGHT
        flanked = emphasis.flanked(self._labelled(inlines, always=False))
        yield flanked, lightest
        yield flanked, escaping.CAREFUL
        labelled = self._labelled(inlines, always=True)
        yield emphasis.flanked(labelled), escaping.CAREFUL
        yield emphasis.as_tags(labelled), escaping.CAREFUL
        yield emphasis.as_tags(labelled), escaping.STRICT

    def _labelled(self, inlines: Sequence[Inline], always: bool) -> list[Inline]:
        """A reference that is found by its text gets that text as a label, once it changes."""
        result = list(inlines)
        first = 0
        for index, inline in enumerate(inlines):
            if _is(inline, "link_open"):
                first = index
            if not isinstance(inline, Piece) or inline.kind != "link_close":
                continue
            opening = inlines[first]
            if isinstance(opening, Piece) and (match := IMPLICIT_LABEL.match(inline.source)):
                label = " ".join(self._excerpt.text[opening.end : inline.start].split())
                if always or source_of(inlines[first + 1 : index]) != label:
                    source = f"][{label}]{inline.source[match.end() :]}"
                    result[index] = replace(inline, source=source)
        return result

    def _separated(self, inlines: Sequence[Inline]) -> list[Inline]:
        """With a space where a piece would run into its neighbour."""
        result = list(inlines[:1])
        for index in range(1, len(inlines)):
            left = inlines[index - 1]
            right = inlines[index]
            if self._collide(left, right, source_of(inlines[index : index + 3])):
                result.append(" ")
            result.append(right)
        return merged(result)

    def _collide(self, left: Inline, right: Inline, following: str) -> bool:
        last = source_of([left])[-1]
        if isinstance(left, Piece) and left.kind == "url":
            as_before = self._excerpt.text.startswith(following[0], left.end)
            if not _AFTER_URL.match(following) and not (as_before and following[0] not in "?!.,:;"):
                return not _is(right, "link_close") and not _is(right, "break")
        if _is(right, "url") or _is(right, "maths"):
            return last.isalnum() or last == "$" or _is(left, "url")
        if _is(left, "maths"):
            return following[0].isascii() and following[0].isalnum()
        return isinstance(left, Piece) and isinstance(right, Piece) and last + following[0] == "``"

    def _escaped(self, inlines: Sequence[Inline], pattern: re.Pattern[str]) -> list[Inline]:
        spellings = self._passage.spellings
        if pattern is escaping.STRICT:
            spellings = {**spellings, "[": "&#91;", "(": "&#40;"}  # `\[` and `\(` may open maths
        pipe = escaping.pipe(self._excerpt, self._kind == "cell")
        if pipe != "|" and self._kind != "label":
            spellings = {**spellings, "|": pipe}
        result = [
            escaping.escaped(inline, pattern, spellings) if isinstance(inline, str) else inline
            for inline in inlines
        ]
        if result and isinstance(last := result[-1], str):
            if self._kind == "heading":
                result[-1] = escaping.heading_end(last)
            elif self._kind == "cell" and last.endswith("\\\\"):
                result[-1] = last[:-2] + "&#92;"  # a table takes even `\\|` for an escaped pipe
        return result

    def _laid_out(self, inlines: Sequence[Inline]) -> list[Inline]:
        result: list[Inline] = []
        stretch: list[Inline] = []
        line = 0
        starts_line = self._starts_line()
        for inline in inlines:
            if isinstance(inline, Piece) and inline.kind == "break" and "\n" in inline.source:
                result += [*self._wrapped(stretch, line, starts_line), inline]
                stretch = []
                line = self._excerpt.line_at(inline.end)
                starts_line = inline.source.endswith("\n")
            else:
                stretch.append(inline)
        return result + self._wrapped(stretch, line, starts_line)

    def _starts_line(self) -> bool:
        if self._kind != "cell":
            return self._kind in ("paragraph", "setext")
        position = self._excerpt.position(0) - 1
        while position > 0 and self._excerpt.file[position] in " \t":
            position -= 1
        return position < 0 or self._excerpt.file[position] != "|"

    def _wrapped(self, inlines: list[Inline], line: int, starts_line: bool) -> list[Inline]:
        layout = self._passage.layouts.get(line)
        inlines = stripped(inlines, " \t")
        lines = layout.wrap(inlines) if layout else [inlines]
        result = lines[0]
        if starts_line and result and isinstance(first := result[0], str):
            at = escaping.block_start(source_of(result))
            if at is not None and at < len(first):
                result[0] = f"{first[:at]}\\{first[at:]}"
        for following in lines[1:]:
            assert layout
            result += [Piece("\n", "wrap", text=layout.separator), *following]
        return result

    def _holds(self, written: Sequence[Inline], meant: Sequence[Inline]) -> bool:
        text = "".join(map(_without_prefixes, written))
        if not text.strip():
            return False
        if self._starts_line():
            # A cell is followed by a pipe, so that it is never a whole line.
            tokens = self._parser.blocks(f"{text} |" if self._kind == "cell" else text)
            if [token.type for token in tokens] != ["paragraph_open", "inline", "paragraph_close"]:
                return False
        return _meaning(self._parser.inlines(text)) == _meaning(self._reparsed_breaks(meant))

    def _reparsed_breaks(self, inlines: Sequence[Inline]) -> Iterator[Inline]:
        for inline in inlines:
            if isinstance(inline, Piece) and inline.kind == "break":
                yield from self._parser.inlines(inline.source)
            else:
                yield inline

    def _in_file(self, inline: Inline) -> str:
        if not isinstance(inline, Piece):
            return source_of([inline])
        if inline.kind == "wrap":
            return inline.text
        if inline.start >= 0 and self._excerpt.text.startswith(inline.source, inline.start):
            return self._excerpt.written(inline.start, inline.end)
        return inline.source


def _is(inline: Inline, kind: str) -> bool:
    return isinstance(inline, Piece) and inline.kind == kind


def _without_prefixes(inline: Inline) -> str:
    """A line that starts inside a piece keeps its own prefix, so it starts no block."""
    if isinstance(inline, Piece):
        return re.sub(r"\n(?=.)", "\n    ", inline.source)
    return source_of([inline])


def _meaning(inlines: Sequence[Inline] | Iterator[Inline]) -> str:
    """Text and markup, apart from white space and from how a character is spelled."""
    parts = []
    for inline in inlines:
        if not isinstance(inline, Piece):
            parts.append(text_of([inline]))
        elif inline.kind == "text_special":
            parts.append(inline.text)
        elif inline.kind != "softbreak":
            parts.append(f"\0{inline.kind}\0{inline.source}\0")
    return "".join("".join(parts).split())
