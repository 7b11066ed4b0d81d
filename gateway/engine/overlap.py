"""Begins the next pass before this one's tokens are read, so that a GPU never waits for Python.

The pass that was begun belongs to the generator. If the generator then asks for something else,
that work is dropped, and the cache is written over. So a draft waits for a step: the pass that
was begun is used, and none is begun after it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from backends.protocol import Backend, PendingPass, PendingToken, SamplingParams, Span


@dataclass(frozen=True)
class _Submitted:
    position: int
    token: PendingToken
    params: SamplingParams
    answer: PendingToken


class OverlappedPass:
    def __init__(self) -> None:
        self.begun: _Submitted | None = None

    def take(self, span: Span) -> list[PendingToken] | None:
        """The answer to the span, if that very pass has been begun."""
        begun = self.begun
        self.begun = None
        if begun is None or span.position != begun.position:
            return None
        is_same = span.tokens == [begun.token.wait().token] and span.row_params == [begun.params]
        return [begun.answer] if is_same else None


def submit(
    backend: Backend, spans: Sequence[Span], overlapped_passes: Sequence[OverlappedPass]
) -> PendingPass:
    """Submits the spans that have not been begun already."""
    begun = [
        overlapped.take(span) for overlapped, span in zip(overlapped_passes, spans, strict=True)
    ]
    fresh = [span for span, answer in zip(spans, begun, strict=True) if answer is None]
    answers = iter(backend.submit(fresh).pending if fresh else ())
    return PendingPass([answer or next(answers) for answer in begun])


def begin_next(
    backend: Backend,
    spans: Sequence[Span],
    pending_pass: PendingPass,
    row_params: Sequence[SamplingParams],
    overlapped_passes: Sequence[OverlappedPass],
    *,
    invariant: bool = False,
) -> None:
    """Feeds each span's pending token, and samples the one after it."""
    tokens = [pending[-1] for pending in pending_pass.pending]
    following = []
    for span, token, params in zip(spans, tokens, row_params, strict=True):
        span.cache.reserve(span.end, span.end + 1)
        after = Span(
            span.cache, span.end, [token], [params], invariant, tentative=1, pictures=span.pictures
        )
        following.append(after)
    answers = backend.submit(following).pending
    for index, overlapped in enumerate(overlapped_passes):
        overlapped.begun = _Submitted(
            spans[index].end, tokens[index], row_params[index], answers[index][0]
        )
