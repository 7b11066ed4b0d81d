"""Reads text that is still arriving. Each method is a coroutine that yields when it needs more."""

import re
from collections.abc import Callable, Generator, Sequence
from typing import TypeVar

from gateway.engine.stops import partial_match_start
from gateway.reply.patterns import Gap, Part, Word, parts

Result = TypeVar("Result")
Reading = Generator[None, None, Result]
Emit = Callable[[str], None]


class Reader:
    def __init__(self) -> None:
        self.text = ""  # what has arrived and is not yet read
        self.ended = False

    def until(self, tags: Sequence[str], emit: Emit, *, trim: bool = False) -> Reading[str | None]:
        """Emits the text before the first tag, and returns the tag.

        `trim` drops white space just before the tag.
        """
        while True:
            held_from = len(self.text) if self.ended else partial_match_start(self.text, tags)
            tag = self._first_of(tags)
            if tag and self._is_settled(tag, tags):
                before, _, self.text = self.text.partition(tag)
                emit(before.rstrip() if trim else before)
                return tag
            safe = self.text[:held_from]
            if tag:
                safe = safe[: self.text.find(tag)]
            if trim and not self.ended:  # it may turn out to be the space before a tag
                safe = safe.rstrip()
            self._emit_first(len(safe), emit)
            if self.ended:
                return None
            yield

    def skip(self, pattern: str, **slots: str) -> Reading[bool]:
        """Passes the pattern if it comes next. Else nothing is read."""
        return (yield from self.read(parts(pattern, **slots))) is not None

    def skip_any(self, patterns: Sequence[str], **slots: str) -> Reading[bool]:
        for pattern in sorted(patterns, key=len, reverse=True):
            if (yield from self.skip(pattern, **slots)):
                return True
        return False

    def sees(self, pattern: str, **slots: str) -> Reading[bool]:
        """Whether the pattern comes next. Nothing is read."""
        return (yield from self._match(parts(pattern, **slots))) is not None

    def read(self, expected: Sequence[Part]) -> Reading[list[str] | None]:
        """Passes the parts if they come next, and returns the words among them."""
        found = yield from self._match(expected)
        if found is None:
            return None
        end, words = found
        self.text = self.text[end:]
        return words

    def skip_space(self) -> Reading[None]:
        yield from self.read([Gap()])

    def peek(self, count: int = 1) -> Reading[str]:
        """The next characters. There are fewer only if the text ends first."""
        yield from self._has(count)
        return self.text[:count]

    def take(self, count: int = 1) -> Reading[str]:
        taken = yield from self.peek(count)
        self.text = self.text[count:]
        return taken

    def _match(self, expected: Sequence[Part]) -> Reading[tuple[int, list[str]] | None]:
        at = 0
        words = []
        for part in expected:
            if isinstance(part, Gap):
                at = yield from self._run_end(r"\s", at)
            elif isinstance(part, Word):
                end = yield from self._run_end(part.characters, at)
                if end == at:
                    return None
                words.append(self.text[at:end])
                at = end
            else:
                for wanted in part:
                    if not (yield from self._has(at + 1)) or self.text[at] != wanted:
                        return None
                    at += 1
        return at, words

    def _run_end(self, characters: str, at: int) -> Reading[int]:
        while (yield from self._has(at + 1)) and re.match(characters, self.text[at]):
            at += 1
        return at

    def _has(self, count: int) -> Reading[bool]:
        while len(self.text) < count and not self.ended:
            yield
        return len(self.text) >= count

    def _is_settled(self, tag: str, tags: Sequence[str]) -> bool:
        """Whether no other tag, which starts no later, is still arriving."""
        longer = [other for other in tags if len(other) > len(tag) and other not in self.text]
        return self.ended or partial_match_start(self.text, longer) > self.text.find(tag)

    def _first_of(self, tags: Sequence[str]) -> str | None:
        """The tag that comes first in the text. Of two that start together, the longer."""
        present = [tag for tag in tags if tag in self.text]
        return min(present, key=lambda tag: (self.text.find(tag), -len(tag)), default=None)

    def _emit_first(self, count: int, emit: Emit) -> None:
        emit(self.text[:count])
        self.text = self.text[count:]
