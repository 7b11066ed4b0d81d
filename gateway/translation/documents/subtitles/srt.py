"""SubRip. As in players, a cue runs from its timing to the next one, whatever stands between."""

import re

from gateway.translation.documents.segments import Document, DocumentError
from gateway.translation.documents.subtitles.cues import Cue, Line, lines_of, stray_text_warnings
from gateway.translation.documents.subtitles.document import subtitle_document
from gateway.translation.documents.subtitles.markup import Markup

_TIME = r"\d++:\d\d:\d\d[,.]\d++"
_TIMING = re.compile(
    r"[\s\ufeff]*+(?:\d++\s++)?-?\d++: ?\d[\w:,. \t]*+-++> *+-?\d++:"
    rf"|[\s\ufeff]*+{_TIME}(?:&gt;|\W)++{_TIME}\s*+$"  # an editor has damaged its arrow
)
# SubRip has no escapes, so what would start a tag or an override is written as its look-alike.
_MARKUP = Markup(str.maketrans("<>{}\\", "‹›｛｝＼"), has_entities=False)


def read(source: str, target: str) -> Document:
    cues: list[Cue] = []
    preamble: list[Line] = []
    lines = preamble
    for line in lines_of(source):
        if not _TIMING.match(line.text):
            lines.append(line)
            continue
        _drop_cue_number(lines)
        cues.append(Cue(line))
        lines = cues[-1].lines
    if not cues and not all(line.is_blank for line in preamble):
        timing = "00:00:01,000 --> 00:00:03,000"
        raise DocumentError(f"This is not SRT: no line is a timing such as {timing}.")
    return subtitle_document(source, cues, _MARKUP, stray_text_warnings(preamble))


def _drop_cue_number(lines: list[Line]) -> None:
    while lines and lines[-1].is_blank:
        lines.pop()
    if lines and lines[-1].is_number:
        lines.pop()
