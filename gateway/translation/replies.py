"""What one request has asked of the model, and the replies. Each text is asked only once."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple
from weakref import WeakMethod

from gateway.engine.job import Delta
from gateway.translation.direction import Direction

_BLANKS = re.compile(r"[ \t\r\n\v\f\x1c-\x1e\x85\u2028\u2029]+")
_CONTROLS = re.compile(r"[\x00-\x08\x0e-\x1b\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]")


def cleaned(text: str) -> str:
    """A reply stays on its source's line, whatever line breaks the model makes."""
    return _BLANKS.sub(" ", _CONTROLS.sub("", text)).strip()


class Reply(NamedTuple):
    text: str
    problems: Sequence[str] = ()
    is_cut: bool = False
    is_cut_by_request: bool = False  # by its max_tokens, so that asking again is of no use


@dataclass(slots=True)
class Question:
    text: str
    direction: Direction
    # Lets the sentence that asked first go on at once. It is weak, since a cycle would leave the
    # whole document to one long pass of the garbage collector.
    on_answer: WeakMethod[Callable[[], object]]
    so_far: str = ""
    has_unknown_token: bool = False
    replies: Sequence[Reply] = ()  # once it is answered: the best first

    def reply(self, rank: int) -> Reply:
        return self.replies[rank if rank < len(self.replies) else 0]


@dataclass
class Questions:
    unknown_id: int | None
    has_own_limit: bool  # the request gave max_tokens
    asked: list[Question] = field(default_factory=list)  # by the index of their jobs
    _by_text: dict[tuple[str, str, str], Question] = field(default_factory=dict)

    def ask(self, text: str, direction: Direction, on_answer: Callable[[], object]) -> Question:
        """`on_answer` is a bound method."""
        key = (text, direction.source, direction.target)
        if key not in self._by_text:
            self._by_text[key] = Question(text, direction, WeakMethod(on_answer))
            self.asked.append(self._by_text[key])
        return self._by_text[key]

    def add(self, index: int, delta: Delta) -> None:
        question = self.asked[index]
        question.so_far += delta.text
        if any(token.sampled.token == self.unknown_id for token in delta.tokens):
            question.has_unknown_token = True
        if not delta.finish:
            return
        is_cut = delta.finish == "length"
        problems = []
        if question.has_unknown_token:
            problems.append("the translation needs a character that the vocabulary lacks")
        if is_cut:
            problems.append("the translation reached its token limit, and is incomplete")
        best = Reply(cleaned(question.so_far), problems, is_cut, is_cut and self.has_own_limit)
        others = [Reply(cleaned(text)) for text in delta.alternatives]
        question.replies = [best, *others]
        if go_on := question.on_answer():
            go_on()
