"""Word documents. Only paragraphs that changed are rebuilt, and only their parts written anew.

`archive` and `package` find the XML, `stories` flattens its paragraphs into `pieces`, `phrases`
makes segments of those, and `writing` turns them into runs again.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from gateway.errors import quoted
from gateway.translation.documents.docx.package import Package
from gateway.translation.documents.docx.phrases import Phrase, phrases
from gateway.translation.documents.docx.pieces import Paragraph
from gateway.translation.documents.docx.stories import Attribute, read_story
from gateway.translation.documents.docx.styles import Styles
from gateway.translation.documents.docx.writing import rebuild, without_forbidden
from gateway.translation.documents.segments import (
    Document,
    DocumentError,
    Inline,
    Kept,
    Segment,
    merged,
    text_of,
)

_SENTENCE = re.compile(r"(?:\b[^\W\d_]++,? ){6}")


def read(source: str | bytes, target: str) -> Document:
    if isinstance(source, str):
        raise DocumentError("A .docx is a binary file, and cannot be sent as text. Upload it.")
    return WordDocument(Package(source))


@dataclass(frozen=True, slots=True)
class _Place:
    part: str
    owner: Phrase | Attribute


class WordDocument:
    def __init__(self, package: Package) -> None:
        self._package = package
        self._places: list[_Place] = []
        self._changed_parts: set[str] = set()
        self._changed_paragraphs: dict[Paragraph, None] = {}
        warnings = list(package.warnings)
        styles = Styles(package.styles, package.document)
        for part, root in package.stories.items():
            for found in read_story(root, styles, warnings):
                owners = phrases(found) if isinstance(found, Paragraph) else [found]
                self._places += [_Place(part, owner) for owner in owners]
        self.segments = [Segment(place.owner.inlines) for place in self._places]
        for segment in self.segments:
            warnings += _kept_sentences(segment)
        self.warnings = list(dict.fromkeys(warnings))

    def before(self, index: int) -> str:
        return ""

    def write(self, index: int, translation: Sequence[Inline]) -> str:
        place = self._places[index]
        if merged(translation) == place.owner.inlines:
            return ""
        allowed = without_forbidden(translation, self.warnings)
        self._changed_parts.add(place.part)
        if isinstance(place.owner, Attribute):
            place.owner.element.set(place.owner.name, text_of(allowed))
        else:
            place.owner.replace(allowed)
            self._changed_paragraphs[place.owner.paragraph] = None
        return ""

    def end(self) -> bytes:
        for paragraph in self._changed_paragraphs:
            rebuild(paragraph)
        return self._package.saved(self._changed_parts)


def _kept_sentences(segment: Segment) -> list[str]:
    """A monospaced font is taken for code, but a quotation may be set in one too."""
    return [
        f"{quoted(inline.source)} is set as code or as a field, and is not translated."
        for inline in segment.inlines
        if isinstance(inline, Kept) and _SENTENCE.search(inline.source)
    ]
