"""Cuts plain text into rows, and leaves out those that are no prose: code, timings, headers."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from gateway.translation.documents.text.code import fenced_code, indented_code
from gateway.translation.documents.text.tags import tag_spans

_ROW = re.compile(r"([^\r\n\v\f\x1c-\x1e\x85\u2028\u2029]*+)(\r\n|.|\Z)", re.S)
_MARGIN = re.compile(r"\ufeff?(?:\s*+>(?![=]))*+\s*+")
_TIME = r"\d++(?::\d++){1,2}+[.,]\d++"
_TIMING = re.compile(rf"{_TIME}(?: *+--> *+|,){_TIME}")
_NO_PROSE = re.compile(
    r"WEBVTT\b|-{5}(?:BEGIN|END) [A-Z ]++-{5}|\.\. (?:_[^:]++:|(?:\|[^|]++\| )?[\w-]++::)"
    r"""|\[(?!\^)[^\[\]]++\]:\s*+(?:\S*[/#.:]\S*\w/?>?|#|<\S*>)(?:\s++["'(].*)?\s*+$"""
    r"|[A-Za-z0-9+/]{60,}+=*+\s*+$|\$ [a-z.]"
    # in Debian's and Git's change logs
    r"|\S++ \(\S+\) [\w -]++; urgency=|(?:--|[\w-]+-by:) [^<]++<\S+>|commit [0-9a-f]{40}"
)
_HEADER = re.compile(r"[A-Za-z][A-Za-z0-9-]*+:(?:\s++|$)")
_REMARK = re.compile(r"(?!Received)[A-Z][a-z]++: [^\W\d_]++(?:,? [a-z]++){3}")
_ADDRESSEE = re.compile(r"(?:From|To|Cc|Author|Von|An|De|Para|Da|Van|Aan): .*@", re.I)
_SUBJECT = re.compile(
    r"(?:Subject|Betreff|Objet|Asunto|Oggetto|Onderwerp):\s*+(?:(?:Re|Fwd?|AW|WG):\s*+)*+", re.I
)


@dataclass(frozen=True, slots=True)
class Row:
    """A line of the source. It goes on over a line end that is inside a tag or a comment."""

    start: int
    margin: str  # its indent and quote marks
    text: str
    line_end: str

    @property
    def end(self) -> int:
        return self.start + len(self.margin) + len(self.text) + len(self.line_end)


def prose_rows(source: str) -> tuple[list[Row], list[str]]:
    """With the warnings. Rows that are left out leave a gap between `end` and the next `start`."""
    rows = list(_rows(source))
    code, warnings = fenced_code([(row.margin, row.text) for row in rows])
    stretches = groupby(enumerate(rows), lambda numbered: numbered[0] in code)
    prose: list[Row] = []
    for is_code, stretch in stretches:
        if not is_code:
            whole = list(_with_whole_tags(source, [row for _, row in stretch]))
            indented = indented_code([(row.margin, row.text) for row in whole])
            prose += _without_data([row for at, row in enumerate(whole) if at not in indented])
    return prose, warnings


def _rows(source: str) -> Iterator[Row]:
    for row in _ROW.finditer(source):
        text = _MARGIN.sub("", row[1], count=1)
        yield Row(row.start(), row[1].removesuffix(text), text, row[2])


def _with_whole_tags(source: str, rows: Sequence[Row]) -> Iterator[Row]:
    offset = rows[0].start
    spans = list(tag_spans(source[offset : rows[-1].end]))[::-1]
    first = None
    for row in rows:
        first = first or row
        text_end = row.end - len(row.line_end)
        while spans and offset + spans[-1][1] <= text_end:
            spans.pop()
        if not spans or offset + spans[-1][0] >= text_end:
            text = source[first.start + len(first.margin) : text_end]
            yield Row(first.start, first.margin, text, row.line_end)
            first = None


def _without_data(rows: Sequence[Row]) -> Iterator[Row]:
    for _, group in groupby(rows, lambda row: bool(row.text)):
        block = list(group)
        if len(block) > 1 and _TIMING.match(block[1].text) and block[0].text[-1] not in ".!?":
            block = block[1:]  # the cue's name
        for row in _without_mail_headers(block):
            if not _TIMING.match(row.text) and not _NO_PROSE.match(row.text):
                yield row


def _without_mail_headers(block: list[Row]) -> Iterator[Row]:
    """Of a mail's headers, only the subject is prose, and a sentence after a label."""
    is_mail = any(_ADDRESSEE.match(row.text) for row in block)
    if not is_mail or sum(bool(_HEADER.match(row.text)) for row in block) < 2:
        yield from block
        return
    header = None
    for row in block:
        is_folded = header is not None and len(row.margin) > len(header.margin)
        if not is_folded:
            header = row if _HEADER.match(row.text) and not _REMARK.match(row.text) else None
        if subject := _SUBJECT.match(row.text):
            margin = row.margin + subject[0]
            yield replace(row, margin=margin, text=row.text[subject.end() :])
        elif header is None or _SUBJECT.match(header.text):
            yield row
