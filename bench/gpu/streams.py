"""Sequences that advance together, as the engine would drive them."""

from collections.abc import Sequence

from backends.models.random_llama import reserved_caches
from backends.models.runner import Runner
from backends.protocol import PendingPass, PendingToken, SamplingParams, Span

GREEDY = SamplingParams()
SAMPLED = SamplingParams(temperature=0.7, top_p=0.9, draw=0.3)


class Streams:
    def __init__(self, backend: Runner, count: int, max_length: int) -> None:
        self.position = 0
        self._backend = backend
        self._caches = reserved_caches(backend, [max_length] * count)

    def submit(
        self, tokens: Sequence[Sequence[int | PendingToken]], params: SamplingParams
    ) -> PendingPass:
        """Feeds each stream as many tokens."""
        pairs = zip(self._caches, tokens, strict=True)
        spans = [Span(cache, self.position, own, [params]) for cache, own in pairs]
        self.position += len(tokens[0])
        return self._backend.submit(spans)
