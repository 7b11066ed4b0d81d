"""Finds the text in each row: after its list mark, and between columns, pipes and block tags."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from rich.cells import cell_len

from gateway.translation.documents.segments import has_letters
from gateway.translation.documents.text.markup import tokens
from gateway.translation.documents.text.rows import Row
from gateway.translation.documents.text.tags import is_block, is_phrasing

_MARKER = re.compile(
    r"(?:(?:\*{1,3}|[-+>•◦▪‣·●○■□–—]|#{1,6}|//++|\[[ xX]\]|\[\^[^\s\]]++\]:|\[\d{1,3}\]"
    r"|\(?\d{1,3}(?:\.\d{1,3})*[.)]|\d{1,2}(?:\.\d{1,2})++(?=\s++[A-Z])"
    r"|(?:[a-z]|[ivx]{2,4})\.(?!\s\w\w?\.)|\(?(?:[a-zA-Z]|[ivx]{2,4})\))\s++|[・•]|\d{1,3}、)*+"
)
_RULE = re.compile(r"([-=~^*_#+`])\1{2,}+\s*+$")
_GAP = re.compile(r"\s{2,}+|\t")
_SENTENCE_ENDS = tuple(".!?:;\"')”")


@dataclass(frozen=True, slots=True)
class Line:
    """A row's text, or that of one of its cells."""

    row: Row
    start: int  # in the source
    text: str
    marker: str  # the list mark before it
    column: int  # at which the text starts
    width: int  # the column at which it ends
    starts_row: bool
    ends_row: bool
    is_cell: bool
    stands_alone: bool  # as an underlined heading and a signature do

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    @property
    def indent(self) -> int:
        return columns(self.row.margin)

    @property
    def has_letters(self) -> bool:
        return has_letters(self.text)

    @property
    def trailing_space(self) -> str:
        return self.row.text[len(self.row.text.rstrip()) :]


def columns(text: str) -> int:
    last_row = text.rpartition("\n")[2].lstrip("\ufeff").expandtabs()
    return len(last_row) if last_row.isascii() else cell_len(last_row)


def is_comment(line: Line, following: Line) -> bool:
    """Both lines start with a comment's sign, which is then part of their margin."""
    return line.marker == following.marker and line.marker.rstrip() in ("#", "//")


def lines_of(rows: Sequence[Row]) -> list[Line]:
    lines: list[Line] = []
    is_signature = False
    for at, row in enumerate(rows):
        is_signature = row.text.rstrip() == "--" or (is_signature and bool(row.text))
        above = [other for other in rows[max(at - 1, 0) : at] if other.end == row.start]
        below = [other for other in rows[at + 1 : at + 2] if other.start == row.end]
        if row.text and not _RULE.match(row.text):
            is_underlined = any(_underlines(other, row) for other in below)
            lines += _lines(row, above + below, is_underlined or is_signature)
    return lines


def _underlines(rule: Row, row: Row) -> bool:
    """A rule that is far from the row's length only ends a paragraph."""
    return bool(_RULE.match(rule.text)) and abs(len(rule.text) - columns(row.text)) <= 3


def _lines(row: Row, neighbours: Sequence[Row], stands_alone: bool) -> Iterator[Line]:
    text = row.text.rstrip()
    marker = text.removesuffix(_MARKER.sub("", text, count=1))
    cuts = _cuts(row, len(marker), neighbours)
    edges = [(0, len(marker), False), *cuts, (len(text), len(text), False)]
    is_cell = any(parts_cells for _, _, parts_cells in cuts)
    width = columns(row.margin + marker)
    done = len(marker)
    for (_, start, _), (end, _, _) in pairwise(edges):
        piece = text[start:end].strip()
        if not piece:
            continue
        start = text.index(piece, start)
        column = width + columns(text[done:start])
        width = column + columns(piece)
        done = start + len(piece)
        starts_row = start == len(marker)
        yield Line(
            row=row,
            start=row.start + len(row.margin) + start,
            text=piece,
            marker=marker if starts_row else "",
            column=column,
            width=width,
            starts_row=starts_row,
            ends_row=done == len(text),
            is_cell=is_cell,
            stands_alone=stands_alone,
        )


def _cuts(row: Row, start: int, neighbours: Sequence[Row]) -> list[tuple[int, int, bool]]:
    """What no sentence crosses, and whether it parts the cells of a table."""
    text = row.text.rstrip()
    found = list(tokens(text))
    is_table = text.startswith("|") or any("|" in other.text for other in neighbours)
    cuts = []
    for token in found:
        source = text[token.start : token.end]
        if token.kind == "pipe" and (is_table or text[token.start - 1] == " "):
            cuts.append((token.start, token.end, True))
        elif token.kind == "tag" and _parts_text(text, token.start, token.end, source):
            cuts.append((token.start, token.end, False))
    gaps = _column_gaps(row, neighbours)
    inside = {at for token in found for at in range(token.start, token.end)} if gaps else set()
    cuts += [(first, last, True) for first, last in gaps if first not in inside]
    return sorted(cut for cut in cuts if cut[0] >= start)


def _parts_text(text: str, start: int, end: int, tag: str) -> bool:
    """A tag of no known kind does, where it touches another or stands alone in its row."""
    if is_block(tag):
        return True
    touches = text[start - 1 : start] == ">" or text[end : end + 1] == "<"
    return not is_phrasing(tag) and (touches or len(tag) == len(text))


def _column_gaps(row: Row, neighbours: Sequence[Row]) -> list[tuple[int, int]]:
    """Two spaces also follow a sentence, and justified text has them all over."""
    text = row.text.rstrip()
    gaps = list(_GAP.finditer(text))
    if not gaps:
        return []
    is_justified = (
        len(gaps) > 2 and all(len(gap[0]) < 4 for gap in gaps) and " " in _GAP.sub("", text)
    )
    aligned = {len(other.margin) for other in neighbours}
    for other in neighbours:
        aligned.update(len(other.margin) + gap.end() for gap in _GAP.finditer(other.text))
    shared = sum(len(row.margin) + gap.end() in aligned for gap in gaps)
    spans = []
    for gap in gaps:
        if "\t" in gap[0] or len(gap[0]) > 3:
            spans.append(gap.span())
        elif text.endswith(_SENTENCE_ENDS, 0, gap.start()):
            continue
        elif shared == len(gaps) or (len(gap[0]) == 3 and not is_justified):
            spans.append(gap.span())
    return spans
