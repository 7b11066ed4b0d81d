"""Finds the prose of a story (the body, a header, a note, a text box) in the order of the file."""

from collections.abc import Iterator
from dataclasses import dataclass

from gateway.translation.documents.docx.names import Element, beside, local_name, word_name
from gateway.translation.documents.docx.paragraphs import ParagraphReader, holds_prose
from gateway.translation.documents.docx.pieces import Paragraph
from gateway.translation.documents.docx.styles import Styles
from gateway.translation.documents.segments import Inline, has_letters

_INNER_STORIES = ("comment", "endnote", "footnote", "txbxContent")
_DELETED = ("del", "moveFrom")
_WORD_ATTRIBUTES = {"hyperlink": "tooltip", "tblCaption": "val", "tblDescription": "val"}
# Alt text in DrawingML and VML, and the text of a watermark.
_DRAWING_ATTRIBUTES = {
    **dict.fromkeys(("cNvPr", "docPr"), ("title", "descr")),
    **dict.fromkeys(("group", "image", "oval", "rect", "roundrect", "shape"), ("alt",)),
    "textpath": ("string",),
}


@dataclass(frozen=True, slots=True)
class Attribute:
    element: Element
    name: str
    inlines: list[Inline]


def read_story(
    root: Element, styles: Styles, warnings: list[str]
) -> Iterator[Paragraph | Attribute]:
    reader = ParagraphReader(styles, warnings)
    pending = list(root.iterchildren("*", reversed=True))
    while pending:
        element = pending.pop()
        name = word_name(element)
        if name in _INNER_STORIES:
            yield from read_story(element, styles, warnings)
            continue
        if name in _DELETED or name == "rPr":
            continue
        if name == "sdt" and not holds_prose(element, warnings):
            continue
        if name == "p":
            paragraph = reader.read(element)
            if styles.is_code(element):
                warnings.append("Paragraphs in a style for code are not translated.")
            else:
                yield paragraph
        elif not name and local_name(element) == "txBody":
            warnings.append("Text in drawings that were pasted from PowerPoint is not translated.")
        yield from _attributes(element, name)
        pending += element.iterchildren("*", reversed=True)
    reader.end()


def _attributes(element: Element, name: str) -> Iterator[Attribute]:
    attributes: tuple[str, ...] = ()
    if name in _WORD_ATTRIBUTES:
        attributes = (beside(element, _WORD_ATTRIBUTES[name]),)
    elif not name:
        attributes = _DRAWING_ATTRIBUTES.get(local_name(element), ())
    for attribute in attributes:
        text = element.get(attribute, "")
        if has_letters(text):
            yield Attribute(element, attribute, [text])
