"""Reads text that is still arriving. Each method is a coroutine that yields when it needs more."""

from collections.abc import Callable, Generator, Sequence
from typing import TypeVar

from gateway.engine.stops import partial_match_start

Result = TypeVar("Result")
Reading = Generator[None, None, Result]
Emit = Callable[[str], None]


class Reader:
    def __init__(self) -> None:
        self.text = ""  # what has arrived and is not yet read
        self.ended = False

    def until(self, tags: Sequence[str], emit: Emit, *, trim: bool = False) -> Reading[bool]:
        """Emits the text before the first tag. `trim` drops white space just before the tag."""
        while True:
            if tag := self._first_of(tags):
                before, _, self.text = self.text.partition(tag)
                emit(before.rstrip() if trim else before)
                return True
            safe = self.text
            if not self.ended:  # hold back what may turn out to be a tag, or the space before one
                safe = safe[: partial_match_start(safe, tags)]
                if trim:
                    safe = safe.rstrip()
            self._emit_first(len(safe), emit)
            if self.ended:
                return False
            yield

    def skip(self, tag: str) -> Reading[bool]:
        """Passes the tag if it comes next, whatever its white space. Else nothing is read."""
        at = 0
        for wanted in "".join(tag.split()):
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

    def skip_any(self, tags: Sequence[str]) -> Reading[bool]:
        for tag in tags:
            if (yield from self.skip(tag)):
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
        depth = 0
        in_string = False
        escaped = False
        while True:
            for at, character in enumerate(self.text):
                if escaped:
                    escaped = False
                elif in_string:
                    escaped = character == "\\"
                    in_string = character != '"'
                elif depth == 0 and (character in ",]}" or character.isspace()):
                    return self._emit_first(at, emit)  # a number or a literal has ended
                elif character == '"':
                    in_string = True
                elif character in "[{":
                    depth += 1
                elif character in "]}":
                    depth -= 1
                if depth == 0 and not in_string and character in '"]}':
                    return self._emit_first(at + 1, emit)
            self._emit_first(len(self.text), emit)
            if self.ended:
                return None
            yield

    def _first_of(self, tags: Sequence[str]) -> str | None:
        """The tag that comes first in the text. Of two that start together, the longer."""
        present = [tag for tag in tags if tag in self.text]
        return min(present, key=lambda tag: (self.text.find(tag), -len(tag)), default=None)

    def _emit_first(self, count: int, emit: Emit) -> None:
        emit(self.text[:count])
        self.text = self.text[count:]
