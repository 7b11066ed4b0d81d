"""Plain text in which each line stands by itself. Code and markup are as safe as in `text`."""

from gateway.translation.documents.segments import Document
from gateway.translation.documents.spliced import SplicedDocument
from gateway.translation.documents.text.layout import lines_of
from gateway.translation.documents.text.markup import link_labels
from gateway.translation.documents.text.rows import prose_rows
from gateway.translation.documents.text.slots import line_slot


def read(source: str, target: str) -> Document:
    rows, warnings = prose_rows(source)
    labels = link_labels(source)
    slots = [line_slot(line, labels) for line in lines_of(rows) if line.has_letters]
    return SplicedDocument(source, slots, warnings)
