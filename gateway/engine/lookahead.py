"""Begins the next pass before this one's tokens are read, so that a GPU never waits for Python.

The pass that was begun belongs to the generator. If the generator then asks for something else,
that work is dropped, and the cache is written over.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from backends.protocol import Backend, PendingChoice, Pick, Span, Ticket


@dataclass(frozen=True)
class _Begun:
    position: int
    token: PendingChoice
    pick: Pick
    answer: PendingChoice


class Lookahead:
    def __init__(self) -> None:
        self.begun: _Begun | None = None

    def take(self, span: Span) -> list[PendingChoice] | None:
        """The answer to the span, if that very pass has been begun."""
        begun = self.begun
        self.begun = None
        if begun is None or span.position != begun.position:
            return None
        is_same = span.tokens == [begun.token.wait().token] and span.picks == [begun.pick]
        return [begun.answer] if is_same else None


def submit(backend: Backend, spans: Sequence[Span], lookaheads: Sequence[Lookahead]) -> Ticket:
    """Submits the spans that have not been begun already."""
    begun = [lookahead.take(span) for lookahead, span in zip(lookaheads, spans, strict=True)]
    fresh = [span for span, answer in zip(spans, begun, strict=True) if answer is None]
    answers = iter(backend.submit(fresh).pending if fresh else ())
    return Ticket([answer or next(answers) for answer in begun])


def begin_next(
    backend: Backend,
    spans: Sequence[Span],
    ticket: Ticket,
    picks: Sequence[Pick],
    lookaheads: Sequence[Lookahead],
) -> None:
    """Feeds each span's pending token, with the pick that will follow it."""
    tokens = [pending[-1] for pending in ticket.pending]
    following = []
    for span, token, pick in zip(spans, tokens, picks, strict=True):
        span.cache.reserve(span.end, span.end + 1)
        following.append(Span(span.cache, span.end, [token], [pick]))
    answers = backend.submit(following).pending
    for index, lookahead in enumerate(lookaheads):
        lookahead.begun = _Begun(spans[index].end, tokens[index], picks[index], answers[index][0])
