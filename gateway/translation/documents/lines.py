"""Plain text in which each line stands by itself. Code and markup are as safe as in `text`."""

from gateway.translation.documents import text
from gateway.translation.documents.segments import Document


def read(source: str, target: str) -> Document:
    return text.read(source, target, joins_lines=False)
