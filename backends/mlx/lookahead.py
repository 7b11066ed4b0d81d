"""Starts the next step before this one's tokens are read, so the GPU never waits for Python.

The step that was begun belongs to the cache. If the engine then asks for something else, that
work is dropped, and the store rewinds over it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from backends.mlx.sampler import Pending
from backends.protocol import Choice, Opened, Span
from backends.wrapper import Wrapper


@dataclass(frozen=True)
class Begun:
    position: int
    fed: Pending
    answer: Pending

    def is_for(self, span: Span[Any]) -> bool:
        asked = span.position, list(span.tokens), list(span.picks)
        return asked == (self.position, [self.fed.read().token], [self.answer.pick])


@dataclass
class LookaheadCache:
    inner: Any
    begun: Begun | None = None


class Lookahead(Wrapper):
    def open(self, prompt: Sequence[int], reply: Sequence[int] = ()) -> Opened[LookaheadCache]:
        opened = self.inner.open(prompt, reply)
        return replace(opened, cache=LookaheadCache(opened.cache))

    def fork(self, cache: LookaheadCache, length: int) -> LookaheadCache:
        return LookaheadCache(self.inner.fork(cache.inner, length))

    def forward(self, spans: Sequence[Span[LookaheadCache]]) -> list[list[Choice]]:
        begun = [self._take_begun(span) for span in spans]
        fresh = iter(
            self._start([span for span, done in zip(spans, begun, strict=True) if not done])
        )
        answers = [done or next(fresh) for done in begun]

        # If any span cannot go ahead, the next step must pass over the weights anyway.
        if all(span.next_pick for span in spans):
            following = [
                Span(span.cache, span.position + len(span.tokens), answer[-1:], [span.next_pick])
                for span, answer in zip(spans, answers, strict=True)
                if span.next_pick
            ]
            for span, fed, (answer,) in zip(
                following, answers, self._start(following), strict=True
            ):
                span.cache.begun = Begun(span.position, fed[-1], answer)
        return [[pending.read() for pending in answer] for answer in answers]

    def _take_begun(self, span: Span[LookaheadCache]) -> list[Any] | None:
        begun, span.cache.begun = span.cache.begun, None
        return [begun.answer] if begun and begun.is_for(span) else None

    def _start(self, spans: Sequence[Span[LookaheadCache]]) -> Sequence[Any]:
        return self.inner.forward([replace(s, cache=s.cache.inner) for s in spans]) if spans else []
