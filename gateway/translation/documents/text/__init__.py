"""Plain text. Wrapped lines are joined and their translation is wrapped alike; others are kept.

`rows` sets code and other things that are no prose aside, `layout` finds the text of each row,
`joining` decides which line ends only wrapped a paragraph, and `markup` makes the marks.
"""

import re

from gateway.translation.documents import front_matter
from gateway.translation.documents.segments import Document
from gateway.translation.documents.spliced import Slot, SplicedDocument
from gateway.translation.documents.text.hyphens import Spelling
from gateway.translation.documents.text.joining import paragraphs
from gateway.translation.documents.text.layout import lines_of
from gateway.translation.documents.text.markup import has_prose_in_markup, link_labels
from gateway.translation.documents.text.rows import prose_rows
from gateway.translation.documents.text.slots import line_slot, wrapped_slot

# With a key in lower case, since a notice such as `Note: ...` may stand between two rules too.
_FRONT_MATTER = re.compile(r"\ufeff?(?:---|\+\+\+)[ \t]*+(?:\r\n?|\n)[a-z][\w.-]*+ *+[:=]")


def read(source: str, target: str, *, joins_lines: bool = True) -> Document:
    rows, warnings = prose_rows(source)
    slots: list[Slot] = []
    if _FRONT_MATTER.match(source):
        slots, start = front_matter.read(source, warnings)
        rows = [row for row in rows if row.start >= start]
    if any(has_prose_in_markup(row.text) for row in rows):
        warnings.append(
            "In plain text, links' titles and attributes such as `alt` are not translated. "
            "Name the format as `markdown` or `html` to translate them."
        )
    labels = link_labels(source)
    spelling = Spelling(source)
    lines = lines_of(rows)
    groups = paragraphs(lines) if joins_lines else (([line], line.width) for line in lines)
    for group, width in groups:
        if len(group) > 1:
            slots.append(wrapped_slot(group, width, labels, spelling))
        elif group[0].has_letters:
            slots.append(line_slot(group[0], labels))
    return SplicedDocument(source, slots, warnings)
