"""A cue: when it is shown, and where its lines stand in the file."""

import re
from dataclasses import dataclass, field

from gateway.translation.documents.segments import has_letters

_LINE = re.compile(r"([^\r\n]*+)(?:\r\n?|\n|\Z)")
_TIME = re.compile(r"(?<!\d)(?:(\d{1,9}):)?(\d{1,9}):(\d{1,2})(?:[,.:](\d{1,9}))?")


@dataclass(frozen=True, slots=True)
class Line:
    number: int
    start: int
    text: str

    @property
    def is_blank(self) -> bool:
        return not self.text.strip()

    @property
    def is_number(self) -> bool:
        return self.text.strip("\ufeff \t").isdigit()

    @property
    def has_letters(self) -> bool:
        return has_letters(self.text)


@dataclass(slots=True)
class Cue:
    timing: Line
    lines: list[Line] = field(default_factory=list)

    def pause_after(self, previous: "Cue") -> float | None:
        """In seconds, and negative if they overlap. None if a timing cannot be read."""
        ended = _seconds(previous.timing.text.partition("->")[2])
        started = _seconds(self.timing.text.partition("->")[0])
        if ended is None or started is None:
            return None
        return started - ended


def lines_of(source: str) -> list[Line]:
    found = _LINE.finditer(source, int(source.startswith("\ufeff")))
    return [Line(number, line.start(), line[1]) for number, line in enumerate(found, 1)]


def stray_text_warnings(lines: list[Line]) -> list[str]:
    stray = [line for line in lines if line.has_letters]
    if not stray:
        return []
    where = f"{len(stray)} line(s), first line {stray[0].number}"
    return [f"Text that belongs to no cue was left untranslated: {where}."]


def _seconds(text: str) -> float | None:
    time = _TIME.search(text)
    if not time:
        return None
    hours, minutes, seconds, fraction = time.groups("0")
    return int(hours) * 3600 + int(minutes) * 60 + float(f"{seconds}.{fraction}")
