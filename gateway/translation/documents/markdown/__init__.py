"""CommonMark, GitHub's Markdown, and what site generators add. Only prose is rewritten.

`blocks` finds the prose in the file, `passages` makes a segment of each block, and `writer` puts
its translation back. A translation that would change the structure is refused with a warning.
"""

from collections.abc import Iterator, Sequence

from gateway.translation.documents import front_matter
from gateway.translation.documents.markdown.anchors import Anchors
from gateway.translation.documents.markdown.blocks import Block, blocks
from gateway.translation.documents.markdown.elements import KeptElements
from gateway.translation.documents.markdown.excerpts import OuterSlot
from gateway.translation.documents.markdown.html_blocks import html_slots, open_element
from gateway.translation.documents.markdown.parser import Parser
from gateway.translation.documents.markdown.slots import definition_slots, passage_slots
from gateway.translation.documents.segments import Document, Inline
from gateway.translation.documents.spliced import Slot, SplicedDocument


class MarkdownDocument(SplicedDocument):
    def write(self, index: int, translation: Sequence[Inline]) -> str:
        slot = self._slots[index]
        if isinstance(slot, OuterSlot):
            return slot.write(translation)
        return super().write(index, translation)


def read(source: str, target: str) -> Document:
    warnings: list[str] = []
    slots, start = front_matter.read(source, warnings)
    parser = Parser()
    anchors = Anchors(source, warnings)
    for block in _outside_kept_elements(source, blocks(source, start, parser, warnings)):
        slots += _slots(block, parser, anchors, warnings)
    return MarkdownDocument(source, slots, warnings)


def _outside_kept_elements(source: str, found: Iterator[Block]) -> Iterator[Block]:
    """`<div translate="no">` or `<pre>` may go on after a blank line has ended its HTML block."""
    elements = KeptElements(source)
    kept_until = 0
    for block in found:
        if block.kind != "html":
            if block.excerpt.position(0) >= kept_until:
                yield block
            continue
        excerpt = block.excerpt.after(kept_until)
        if excerpt is None:
            continue
        if element := open_element(excerpt, elements):
            offset, kept_until = element
            excerpt = excerpt.part(0, offset)
        yield Block("html", excerpt)


def _slots(block: Block, parser: Parser, anchors: Anchors, warnings: list[str]) -> list[Slot]:
    if block.kind == "html":
        return html_slots(block.excerpt, parser, warnings)
    if block.kind == "definition":
        return definition_slots(block.excerpt, warnings)
    slots = passage_slots(block.excerpt, block.kind, parser, warnings)
    if slots and block.kind in ("heading", "setext") and not block.has_id:
        slots[-1] = anchors.watched(slots[-1])
    return slots
