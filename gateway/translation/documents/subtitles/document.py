"""Subtitles as a document: one segment for each run, with a seam between its passages."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from gateway.translation.documents.bracketed import bracketed_warnings
from gateway.translation.documents.segments import Document, Inline, Segment, merged
from gateway.translation.documents.spliced import Slot, SplicedDocument
from gateway.translation.documents.subtitles.cues import Cue
from gateway.translation.documents.subtitles.markup import Markup, enclosed_in
from gateway.translation.documents.subtitles.passages import Passage, line_passages
from gateway.translation.documents.subtitles.runs import runs_of
from gateway.translation.documents.subtitles.sharing import Seam, has_words, in_lines, shares_of
from gateway.translation.documents.wrapping import UNSPACED_SEAM

_LINE_END = re.compile(r"\r\n?|\n")


def subtitle_document(
    source: str, cues: Sequence[Cue], markup: Markup, warnings: list[str]
) -> Document:
    lines = [passage for cue in cues for passage in line_passages(cue)]
    slots = []
    for passages in runs_of(source, lines):
        run = _Run(source, passages, markup, warnings)
        slots.append(Slot(passages[0].start, passages[-1].end, run.segment(), run.write))
    warnings += bracketed_warnings(
        each for cue in cues for line in cue.lines for each in enclosed_in(line.text)
    )
    return SplicedDocument(source, slots, warnings)


@dataclass(frozen=True, slots=True)
class _Run:
    source: str
    passages: list[Passage]
    markup: Markup
    warnings: list[str]

    def segment(self) -> Segment:
        inlines: list[Inline] = []
        for index, passage in enumerate(self.passages):
            if index:
                space = _space_between(self.passages[index - 1].text, passage.text)
                inlines += [space, Seam(self._seam_before(index))]
            inlines += self.markup.read(_on_one_line(passage.text))
        return Segment(merged(inlines))

    def write(self, translation: Sequence[Inline]) -> str:
        shares = shares_of(translation)
        if not all(map(has_words, shares)):
            where = f"The subtitle at line {self.passages[0].first_line}"
            self.warnings.append(f"{where} came back without words, so its original is kept.")
            return self.source[self.passages[0].start : self.passages[-1].end]
        pieces = []
        for index, (passage, share) in enumerate(zip(self.passages, shares, strict=True)):
            if index:
                pieces.append(self._seam_before(index))
            line_ends = _LINE_END.findall(passage.text)
            lines = [self.markup.write(line) for line in in_lines(share, len(line_ends) + 1)]
            if passage.suffix.lstrip().startswith(("..", "…")):
                lines[-1] = lines[-1].removesuffix(",")
            pieces.append((line_ends[0] if line_ends else "").join(lines))
        return "".join(pieces)

    def _seam_before(self, index: int) -> str:
        return self.source[self.passages[index - 1].end : self.passages[index].start]


def _on_one_line(text: str) -> str:
    pieces: list[str] = []
    for line in _LINE_END.split(text):
        if pieces:
            pieces.append(_space_between(pieces[-1], line))
        pieces.append(line.strip())
    return "".join(pieces)


def _space_between(left: str, right: str) -> str:
    return "" if UNSPACED_SEAM.match(left[-1:] + right[:1]) else " "
