"""The prose of an HTML block, which must still be one block when it is translated."""

import re
from collections.abc import Sequence
from functools import partial

from gateway.errors import quoted
from gateway.translation.documents import html
from gateway.translation.documents.markdown.elements import OPENING, KeptElements
from gateway.translation.documents.markdown.excerpts import Excerpt, inner_slot, outer_slot
from gateway.translation.documents.markdown.parser import Parser
from gateway.translation.documents.segments import Inline, Segment
from gateway.translation.documents.spliced import Slot

_BLANK_LINES = re.compile(r"\n(?:[ \t]*+\n)++")


def open_element(excerpt: Excerpt, elements: KeptElements) -> tuple[int, int] | None:
    """A kept element that goes on after the block: its offset here, and its end in the file."""
    done = 0
    for opening in OPENING.finditer(excerpt.text):
        position = excerpt.position(opening.start())
        if position >= done and (end := elements.end(opening[0], position)):
            if end > excerpt.lines[-1][1]:
                return opening.start(), end
            done = end
    return None


def html_slots(excerpt: Excerpt, parser: Parser, warnings: list[str]) -> list[Slot]:
    slots = []
    problems: list[str] = []
    for slot in _prose(excerpt, parser, problems):
        write = partial(_with_prefixes, excerpt, slot)
        slots.append(inner_slot(excerpt, (slot.start, slot.end), slot.segment, write))
    # Their line numbers count from the block's start.
    warnings += [f"In the HTML block {quoted(excerpt.text)}: {problem}" for problem in problems]
    if not slots:
        return []

    def write_block(_: Sequence[Inline]) -> str:
        if _shape(_bare(excerpt), parser) == _shape(excerpt.text, parser):
            return excerpt.written()
        problem = "the translation would no longer be one HTML block, so the source is kept"
        warnings.append(f"In {quoted(excerpt.text)}, {problem}.")
        return excerpt.original()

    return [*slots, outer_slot(excerpt, Segment([]), write_block)]


def _prose(excerpt: Excerpt, parser: Parser, warnings: list[str]) -> list[Slot]:
    """A tag such as `<a>` starts a block only while it is alone on its line, so it stays there."""
    first_line, _, rest = excerpt.text.partition("\n")
    slots = html.slots(excerpt.text, warnings)
    needs_own_line = _shape(f"{first_line} text", parser) != ["html_block"]
    if not needs_own_line or not any(slot.start < len(first_line) < slot.end for slot in slots):
        return slots
    offset = len(first_line) + 1
    return html.slots(first_line, warnings) + [
        Slot(slot.start + offset, slot.end + offset, slot.segment, slot.write)
        for slot in html.slots(rest, warnings)
    ]


def _with_prefixes(excerpt: Excerpt, slot: Slot, translation: Sequence[Inline]) -> str:
    written = slot.write(translation)
    if not _BLANK_LINES.search(excerpt.text, slot.start, slot.end):
        written = _BLANK_LINES.sub("\n", written)
    return written.replace("\n", excerpt.separator(0) if len(excerpt.lines) > 1 else " ")


def _bare(excerpt: Excerpt) -> str:
    """The written block without its containers' prefixes."""
    separators = {excerpt.separator(line) for line in range(len(excerpt.lines) - 1)}
    pattern = "|".join(map(re.escape, sorted(separators, key=len, reverse=True)))
    return re.sub(pattern, "\n", excerpt.written()) if separators else excerpt.written()


def _shape(text: str, parser: Parser) -> list[str]:
    return [token.type for token in parser.blocks(text.lstrip(" \t"))]
