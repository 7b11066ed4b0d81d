"""Makes a slot of each run of text and of each attribute's value.

A value in mid-sentence cannot have a slot of its own, since its tag moves with the words. It is
added to the sentence's segment on a line of its own, inside a pair of marks.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from gateway.translation.documents.html.runs import Piece, Run
from gateway.translation.documents.html.text import Break, Text
from gateway.translation.documents.html.tokens import Kind, Token, Value, text_tokens
from gateway.translation.documents.segments import (
    Closing,
    Inline,
    Kept,
    Mark,
    Opening,
    Segment,
    has_letters,
    merged,
    text_of,
)
from gateway.translation.documents.spliced import Slot

_LEADING_SPACE = re.compile(r"(?:\s|&nbsp;|&#160;|&#x[aA]0;)*+")
_REVERSED_SPACE = re.compile(r"(?:\s|;psbn&|;061#&|;0[aA]x#&)*+")


def slots_of(source: str, run: Run, ascii_only: bool) -> list[Slot]:
    values = [slot for value in run.values for slot in _value_slots(source, value, ascii_only)]
    return [_Sentence(source, run.pieces, values, ascii_only).slot()] if run.pieces else values


def _value_slots(source: str, value: Value, ascii_only: bool) -> Iterator[Slot]:
    tokens = list(text_tokens(source, value.start, value.end))
    # A value with no quotes gets them, which only a whole one can.
    if not value.quote and len(tokens) > 1:
        return
    for is_statement, group in groupby(tokens, lambda token: token.kind is Kind.OTHER):
        if not is_statement:
            slot = _value_slot(source, list(group), value.quote, ascii_only)
            if has_letters(text_of(slot.segment.inlines)):
                yield slot


def _value_slot(source: str, tokens: Sequence[Token], quote: str, ascii_only: bool) -> Slot:
    start = tokens[0].start
    end = tokens[-1].end
    if quote:
        start, end = _without_edge_space(source, start, end)
    text = Text(quote or '"', ascii_only)
    for token in tokens:
        if token.kind is Kind.TEXT:
            text.add_source(source[max(start, token.start) : min(end, token.end)])
        else:
            text.add_mark(Kept(source[token.start : token.end]))

    def write(translation: Sequence[Inline]) -> str:
        written = text.write(translation, {})
        return written if quote else '"' + written.replace('"', "&quot;") + '"'

    return Slot(start, end, Segment(merged(text.inlines)), write)


def _without_edge_space(source: str, start: int, end: int) -> tuple[int, int]:
    leading = _LEADING_SPACE.match(source, start, end)
    assert leading
    trailing = _REVERSED_SPACE.match(source[leading.end() : end][::-1])
    assert trailing
    return leading.end(), end - trailing.end()


@dataclass(frozen=True, slots=True)
class _InnerValue:
    slot: Slot
    tag: Mark
    tag_start: int
    closing: Closing


class _Sentence:
    def __init__(
        self, source: str, pieces: Sequence[Piece], values: Sequence[Slot], ascii_only: bool
    ) -> None:
        self._source = source
        self._start, self._end = _without_edge_space(source, pieces[0].start, pieces[-1].end)
        self._text = Text(None, ascii_only)
        self._values: dict[Mark, _InnerValue] = {}
        value_starts = [value.start for value in values]
        for piece, start, end in self._spans(pieces):
            if piece.mark is None:
                self._text.add_source(source[start:end])
                continue
            mark = (Break if piece.name == "br" else piece.mark)(source[start:end])
            self._text.add_mark(mark)
            for value in values[bisect_left(value_starts, start) : bisect_left(value_starts, end)]:
                self._values[Opening("")] = _InnerValue(value, mark, start, Closing(""))

    def slot(self) -> Slot:
        inlines = list(self._text.inlines)
        for opening, value in self._values.items():
            inlines += ["\n", opening, *value.slot.segment.inlines, value.closing]
        return Slot(self._start, self._end, Segment(merged(inlines)), self._write)

    def _spans(self, pieces: Sequence[Piece]) -> Iterator[tuple[Piece, int, int]]:
        """A `<br>`, which always has text on both sides, takes the white space from it."""
        edges = [self._start, *(piece.start for piece in pieces[1:]), self._end]
        for index, piece in enumerate(pieces):
            if piece.name == "br":
                edges[index] = _without_edge_space(self._source, *edges[index - 1 : index + 1])[1]
                after = _without_edge_space(self._source, *edges[index + 1 : index + 3])
                edges[index + 1] = after[0]
        return zip(pieces, edges, edges[1:], strict=False)

    def _write(self, translation: Sequence[Inline]) -> str:
        sentence: list[Inline] = []
        translated: dict[Mark, list[Inline]] = {}
        rest = iter(translation)
        for inline in rest:
            if isinstance(inline, str):
                sentence.append(inline.replace("\n", ""))
            elif inline in self._values:
                translated[inline] = merged(iter(rest.__next__, self._values[inline].closing))
            else:
                sentence.append(inline)
        return self._text.write(sentence, self._rewritten_tags(translated))

    def _rewritten_tags(self, translated: dict[Mark, list[Inline]]) -> dict[Mark, str]:
        tags = {}
        for tag, group in groupby(self._values.items(), lambda item: item[1].tag):
            values = list(group)
            done = values[0][1].tag_start
            end = done + len(tag.source)
            pieces = []
            for opening, value in values:
                slot = value.slot
                if translated[opening] != slot.segment.inlines:
                    pieces += [self._source[done : slot.start], slot.write(translated[opening])]
                    done = slot.end
            tags[tag] = "".join(pieces) + self._source[done:end]
        return tags
