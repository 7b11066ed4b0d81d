"""Makes a segment of a line or of a wrapped paragraph, and wraps its translation alike."""

import re
from collections.abc import Iterator, Sequence, Set
from functools import partial
from itertools import pairwise

from gateway.translation.documents.segments import Inline, Kept, Segment, merged, source_of
from gateway.translation.documents.spliced import Slot
from gateway.translation.documents.text.hyphens import Spelling
from gateway.translation.documents.text.layout import Line, columns, is_comment
from gateway.translation.documents.text.markup import with_marks
from gateway.translation.documents.wrapping import wrap
from gateway.translation.protected import protect

# At the start of a line, these would read as a list, a quotation or a heading.
_NEVER_FIRST = re.compile(r"( ++(?:>|```|~~~|(?:[-*+=#|]++|\d{1,3}[.)]|[:;!?»])(?= |$)))")


def line_slot(line: Line, labels: Set[str]) -> Slot:
    return Slot(line.start, line.end, Segment(with_marks(line.text, labels), verbatim=True))


def wrapped_slot(lines: Sequence[Line], width: int, labels: Set[str], spelling: Spelling) -> Slot:
    first, second = lines[:2]
    prefix = second.row.margin
    texts = [line.marker + line.text for line in lines[1:]]
    if is_comment(first, second):
        prefix += second.marker
        texts = [line.text for line in lines[1:]]
    text = "".join(spelling.before(*pair) for pair in pairwise([first.text, *texts])) + texts[-1]
    line_break = first.trailing_space[:1] + first.row.line_end + prefix
    write = partial(_wrapped, line_break, width - columns(prefix), width - first.column)
    return Slot(first.start, lines[-1].end, Segment(with_marks(text, labels)), write)


def _wrapped(line_break: str, width: int, first_width: int, translation: Sequence[Inline]) -> str:
    lines = wrap(_unbreakable(translation), width, first_width)
    return line_break.join(map(source_of, lines))


def _unbreakable(translation: Sequence[Inline]) -> Iterator[Inline]:
    for inline in merged(translation):
        for part in protect(inline) if isinstance(inline, str) else [inline]:
            if not isinstance(part, str):
                yield part
                continue
            for at, text in enumerate(_NEVER_FIRST.split(part)):
                yield Kept(text) if at % 2 else text
