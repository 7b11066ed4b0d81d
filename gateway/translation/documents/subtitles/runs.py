"""Joins passages into runs that hold whole sentences, across lines and across cues."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gateway.translation.documents.subtitles.passages import NOTES, Passage

LONGEST_PAUSE = 2.0  # seconds
LONGEST_SENTENCE = 400  # characters
LONGEST_UNPUNCTUATED = 120  # models drop words from more than this with no full stop
MOST_LINES = 50  # that are joined in one cue; each may have to repeat the whole translation

_STOP = r"[.!?…。！？؟।۔]"
_SENTENCE_END = re.compile(rf"(?:{_STOP}|--|—)[\"'”’»」』)\] ]{{0,4}}$")
_LAST_STOP = re.compile(rf"(?s:.*){_STOP}(?!\w)|(?s:.*)[。！？]")
_TITLE = re.compile(r"\b(?:Mrs?|Ms|Dr|St|Prof|Sra?|Mme|vs)\.$")
_LEADING_ELLIPSIS = re.compile(r"(?:\.{2,4}+|…) *+(?=\w)")
_TRAILING_ELLIPSIS = re.compile(r"(?<=[\w,]) ?(?:\.{2,4}|…)$")
_WORD = re.compile(r"\w+")


def runs_of(source: str, lines: Sequence[Passage]) -> Iterator[list[Passage]]:
    style = _Style(lines)
    run: list[Passage] = []
    length = 0  # of the sentence so far
    for line in lines:
        if run and not _continues(run[-1], line, length, style):
            yield _with_lines_joined(source, run)
            run = []
            length = 0
        if run:
            run[-1], line = _without_ellipses(run[-1], line)
        run.append(line)
        if ended := _LAST_STOP.match(line.plain):
            length = -ended.end()
        length += len(line.plain)
    if run:
        yield _with_lines_joined(source, run)


class _Style:
    """What the whole file tells about where its sentences end."""

    def __init__(self, lines: Sequence[Passage]) -> None:
        texts = [line.plain for line in lines]
        stops = sum(bool(_LAST_STOP.match(text)) for text in texts)
        self.is_punctuated = stops * 10 >= len(texts)
        self.longest = LONGEST_SENTENCE if self.is_punctuated else LONGEST_UNPUNCTUATED
        self.words = {word for text in texts for word in _WORD.findall(text)}


def _continues(previous: Passage, line: Passage, length: int, style: _Style) -> bool:
    if line.starts_turn or line.voice != previous.voice or previous.is_sound or line.is_sound:
        return False
    if any(note in previous.suffix + line.prefix for note in NOTES):
        return False
    if line.cue is previous.cue:
        is_early = line.first_line < line.cue.lines[0].number + MOST_LINES
        return is_early and not _ends_sentence(previous.plain, line.plain)
    pause = line.cue.pause_after(previous.cue)
    if pause is None or abs(pause) > LONGEST_PAUSE:
        return False
    if length + len(line.plain) > style.longest or _ends_sentence(previous.plain, line.plain):
        return False
    return not _starts_sentence(previous.plain, line.plain, style)


def _ends_sentence(text: str, following: str) -> bool:
    ending = text[-12:]
    if _TRAILING_ELLIPSIS.search(ending):
        return not (_LEADING_ELLIPSIS.match(following) or following[0].islower())
    return bool(_SENTENCE_END.search(ending)) and not _TITLE.search(ending)


def _starts_sentence(previous: str, text: str, style: _Style) -> bool:
    """After a cue with no full stop: that may be a title or a sign, or half of a sentence."""
    if previous.isupper() and not text.isupper():
        return True
    word = _WORD.match(text)
    if not word or not word[0].istitle() or word[0] == "I" or previous.endswith((",", ".")):
        return False
    is_name = word[0].lower() not in style.words
    return previous.isdigit() or not (is_name and style.is_punctuated)


def _without_ellipses(previous: Passage, line: Passage) -> tuple[Passage, Passage]:
    """Dots at a seam only say that the sentence goes on. They stay where they are."""
    if trailing := _TRAILING_ELLIPSIS.search(previous.text[-12:]):
        previous = previous.trimmed(0, len(trailing[0]))
    if leading := _LEADING_ELLIPSIS.match(line.text):
        line = line.trimmed(leading.end(), 0)
    return previous, line


def _with_lines_joined(source: str, run: list[Passage]) -> list[Passage]:
    """Lines that only a line end parts are one passage, which is wrapped anew."""
    groups = [[run[0]]]
    for line in run[1:]:
        previous = groups[-1][-1]
        is_next_line = line.first_line == previous.last_line + 1
        if is_next_line and not (previous.suffix + line.prefix).strip():
            groups[-1].append(line)
        else:
            groups.append([line])
    return [_joined(source, group[0], group[-1]) for group in groups]


def _joined(source: str, first: Passage, last: Passage) -> Passage:
    text = source[first.start : last.end]
    return replace(first, text=text, suffix=last.suffix, last_line=last.last_line)
