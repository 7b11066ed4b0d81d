"""Cuts a cue into passages: the lines of one speaker, without the tags and signs around them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from gateway.translation.documents.segments import Closing, Inline, Opening, source_of
from gateway.translation.documents.subtitles.cues import Cue
from gateway.translation.documents.subtitles.markup import KARAOKE, TAG
from gateway.translation.documents.tag_pairs import Tag, paired

NOTES = "♩♪♫♬🎵🎶"
_DASH = r"[-‐–—]++(?![\d>])|>>++|&gt;&gt;"
_CAPITAL = "[A-ZÀ-ÞА-Я]"
_LABEL_WORD = rf"(?:{_CAPITAL}|[\d.'#-]){{1,20}}+"
_LABEL = rf"{_CAPITAL}{_LABEL_WORD}(?: {_LABEL_WORD}){{0,2}}(?: ?\([^()]{{1,24}}+\))?:(?![^\s<])"
_PREFIX = re.compile(rf"(?:{TAG}|[\s{NOTES}]|#\s|{_DASH})*+(?:{_LABEL}(?:{TAG}|[\s{NOTES}])*+)?")
_SUFFIX_TOKEN = re.compile(rf"(?:{TAG}|[\s{NOTES}]|(?<=\s)#(?!\w))++")
_SPEAKER = re.compile(rf"{_DASH}|:")
_NEW_SPEAKER_IN_LINE = re.compile(r"(?=<v[ .])|(?<=[.?!…] )(?=[-–—] |>>|&gt;&gt;)")
_NAMED_SPEAKER = re.compile(rf"{_CAPITAL}[\w.']*+(?: (?:{_CAPITAL}|\d)[\w.']*+)?: ")
_VOICE = re.compile(r"<v[ .][^<>]*+>|<font [^<>]*+>|<c\.[^<>]*+>")
_SOUND = re.compile(r"\[[^\[\]]*+\]|\([^()]*+\)")
_TAG = re.compile(f"({TAG})")


@dataclass(frozen=True, slots=True)
class Passage:
    cue: Cue
    start: int
    text: str  # as in the file, with its line ends
    prefix: str
    suffix: str
    first_line: int
    last_line: int
    voice: Sequence[str] = ()  # its voice tag, or the colour by which broadcasters tell speakers

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    @property
    def plain(self) -> str:
        return _TAG.sub("", self.text).strip()

    @property
    def starts_turn(self) -> bool:
        has_sign = _SPEAKER.search(_TAG.sub("", self.prefix))
        return bool(has_sign or _NAMED_SPEAKER.match(self.text))

    @property
    def is_sound(self) -> bool:
        return bool(_SOUND.fullmatch(self.plain))

    def trimmed(self, before: int, after: int) -> "Passage":
        """With so many characters at either end moved out of its text."""
        stop = len(self.text) - after
        return replace(
            self,
            start=self.start + before,
            text=self.text[before:stop],
            prefix=self.prefix + self.text[:before],
            suffix=self.text[stop:] + self.suffix,
        )


def line_passages(cue: Cue) -> Iterator[Passage]:
    """One for each line, or for each speaker in it."""
    voice: list[str] = []
    for line in cue.lines:
        start = line.start
        for text in _NEW_SPEAKER_IN_LINE.split(line.text):
            whole = Passage(cue, start, text, "", "", line.number, line.number)
            start += len(text)
            passage = whole.trimmed(*_edges(text))
            voice = _VOICE.findall(passage.prefix) or voice
            if any(character.isalnum() for character in passage.plain):
                yield replace(passage, voice=voice)


def _edges(text: str) -> tuple[int, int]:
    """The lengths of what stands before and after the words."""
    prefix = _PREFIX.match(text)
    start = prefix.end() if prefix else 0
    end = len(text)
    for token in _SUFFIX_TOKEN.finditer(text, start):
        if token.end() == len(text):
            end = token.start()
    start, end = _with_whole_pairs(text, start, end)
    return start, len(text) - end


def _with_whole_pairs(text: str, start: int, end: int) -> tuple[int, int]:
    """A tag at an edge stays in the text if its partner is in it, as in `<i>Titanic</i> sank`."""
    if KARAOKE.search(text):
        return start, end
    pieces: list[Inline] = [
        Tag(piece) if index % 2 and not piece.startswith("<rt>") else piece
        for index, piece in enumerate(_TAG.split(text))
    ]
    opened: list[int] = []
    position = 0
    for inline in paired(pieces):
        after = position + len(source_of([inline]))
        if isinstance(inline, Opening):
            opened.append(position)
        elif isinstance(inline, Closing):
            opening = opened.pop()
            if opening < start < position < end and not _has_signs(text[opening:start]):
                start = opening
            elif start <= opening < end <= position:
                end = after
        position = after
    return start, end


def _has_signs(prefix: str) -> bool:
    """A voice, a dash or a note must stay at the start of its line."""
    return prefix.startswith("<v") or bool(_TAG.sub("", prefix).strip())
