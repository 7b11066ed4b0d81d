"""Plain text in which each line stands by itself."""

import re

from gateway.translation.documents.segments import Document, Segment
from gateway.translation.documents.spliced import Slot, SplicedDocument

LINE = re.compile(r"[^\r\n\v\f\x1c-\x1e\x85\u2028\u2029]+")
_LIST_MARKER = re.compile(r"[\s\ufeff]*(?:(?:[-*+>•]|#{1,6}|\d{1,3}[.)])\s+)*")


def read(source: str, target: str) -> Document:
    slots = []
    for line in LINE.finditer(source):
        marker = _LIST_MARKER.match(source, line.start(), line.end())
        start = marker.end() if marker else line.start()
        segment = Segment([source[start : line.end()]], verbatim=True)
        slots.append(Slot(start, line.end(), segment))
    return SplicedDocument(source, slots)
