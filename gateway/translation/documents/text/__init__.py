"""Plain text. Wrapped lines are joined and their translation is wrapped alike; others are kept.

`rows` sets code and other things that are no prose aside, `layout` finds the text of each row,
`joining` decides which line ends only wrapped a paragraph, and `markup` makes the marks.
"""

from gateway.translation.documents.segments import Document
from gateway.translation.documents.spliced import SplicedDocument
from gateway.translation.documents.text.hyphens import Spelling
from gateway.translation.documents.text.joining import paragraphs
from gateway.translation.documents.text.layout import lines_of
from gateway.translation.documents.text.markup import link_labels
from gateway.translation.documents.text.rows import prose_rows
from gateway.translation.documents.text.slots import line_slot, wrapped_slot


def read(source: str, target: str) -> Document:
    rows, warnings = prose_rows(source)
    labels = link_labels(source)
    spelling = Spelling(source)
    slots = []
    for lines, width in paragraphs(lines_of(rows)):
        if len(lines) > 1:
            slots.append(wrapped_slot(lines, width, labels, spelling))
        elif lines[0].has_letters:
            slots.append(line_slot(lines[0], labels))
    return SplicedDocument(source, slots, warnings)
