"""WebVTT. Only the text of cues is translated: never the header, a comment, a style or an id."""

import re
from collections.abc import Iterator

from gateway.translation.documents.segments import Document, DocumentError
from gateway.translation.documents.subtitles.cues import Cue, Line, lines_of, stray_text_warnings
from gateway.translation.documents.subtitles.document import subtitle_document
from gateway.translation.documents.subtitles.markup import Markup

_SIGNATURE = re.compile(r"[\s\ufeff]*+WEBVTT(?!\S)")
_NO_CUE = re.compile(r"\s*+(?:WEBVTT|NOTE|STYLE|REGION)(?!\S)")
_TIMING = re.compile(r"\s*+\d++:[\d:.,]++\s*+-->")
# Many players obey SubRip's overrides, such as {\an8}, here too. Those have no escape.
_ESCAPES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "\\": "＼"}
_MARKUP = Markup(str.maketrans(_ESCAPES), has_entities=True)


def read(source: str, target: str) -> Document:
    if not _SIGNATURE.match(source):
        raise DocumentError("This is not WebVTT: line 1 does not start with WEBVTT.")
    cues: list[Cue] = []
    stray: list[Line] = []
    for block in _blocks(lines_of(source)):
        head: list[Line] = []
        lines = head
        for line in block:
            if not _TIMING.match(line.text):
                lines.append(line)
                continue
            # Where the blank line before a cue is missing, only a number can be told for its id.
            if lines and (lines[-1].is_number or lines is head):
                lines.pop()
            cues.append(Cue(line))
            lines = cues[-1].lines
        if not _NO_CUE.match(block[0].text):
            stray += head
    return subtitle_document(source, cues, _MARKUP, stray_text_warnings(stray))


def _blocks(lines: list[Line]) -> Iterator[list[Line]]:
    block: list[Line] = []
    for line in lines:
        # Automatic captions start a cue with a line of one space. Elsewhere that is a slip.
        is_padding = line.text and block and _TIMING.match(block[-1].text)
        if is_padding or not line.is_blank:
            block.append(line)
        elif block:
            yield block
            block = []
    if block:
        yield block
