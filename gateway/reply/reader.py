"""Reads text that is still arriving. Each method is a coroutine that yields when it needs more."""

from collections.abc import Callable, Generator, Sequence
from typing import TypeVar

from gateway.engine.stops import open_ending

Result = TypeVar("Result")
Reading = Generator[None, None, Result]
Emit = Callable[[str], None]


class Reader:
    def __init__(self) -> None:
        self.text = ""  # what has arrived and is not yet read
        self.ended = False

    def until(self, marks: Sequence[str], emit: Emit, *, trim: bool = False) -> Reading[bool]:
        """Emits the text before the first mark. `trim` drops white space just before the mark."""
        while True:
            found = [(at, -len(mark)) for mark in marks if (at := self.text.find(mark)) >= 0]
            if found:
                at, negated_length = min(found)
                emit(self.text[:at].rstrip() if trim else self.text[:at])
                self.text = self.text[at - negated_length :]
                return True
            safe = self.text if self.ended else self.text[: open_ending(self.text, marks)]
            safe = safe.rstrip() if trim and not self.ended else safe
            emit(safe)
            self.text = self.text[len(safe) :]
            if self.ended:
                return False
            yield

    def skip(self, mark: str) -> Reading[bool]:
        """Passes the mark if it comes next, whatever its white space. Else nothing is read."""
        at = 0
        for wanted in "".join(mark.split()):
            while at == len(self.text) or self.text[at].isspace():
                if at < len(self.text):
                    at += 1
                elif self.ended:
                    return False
                else:
                    yield
            if self.text[at] != wanted:
                return False
            at += 1
        self.text = self.text[at:]
        return True

    def skip_any(self, marks: Sequence[str]) -> Reading[bool]:
        for mark in marks:
            if (yield from self.skip(mark)):
                return True
        return False

    def skip_space(self) -> Reading[None]:
        self.text = self.text.lstrip()
        while not (self.text or self.ended):
            yield
            self.text = self.text.lstrip()

    def take(self, count: int) -> Reading[None]:
        while len(self.text) < count and not self.ended:
            yield
        self.text = self.text[count:]

    def json(self, emit: Emit) -> Reading[None]:
        """Emits one JSON value. The grammar has made it valid, so only its end is looked for."""
        yield from self.skip_space()
        depth, in_string, escaped = 0, False, False
        while True:
            for at, character in enumerate(self.text):
                if not (depth or in_string) and (character in ",]}" or character.isspace()):
                    return self._emit_first(at, emit)  # a number or a literal has ended
                if in_string:
                    in_string, escaped = (
                        escaped or character != '"',
                        not escaped and character == "\\",
                    )
                else:
                    in_string = character == '"'
                    depth += (character in "[{") - (character in "]}")
                if not (depth or in_string) and character in '"]}':
                    return self._emit_first(at + 1, emit)
            self._emit_first(len(self.text), emit)
            if self.ended:
                return None
            yield

    def _emit_first(self, count: int, emit: Emit) -> None:
        emit(self.text[:count])
        self.text = self.text[count:]
