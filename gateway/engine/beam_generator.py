"""A generator that feeds several beams in each pass, each on its own fork of the cache.

It says nothing until the search is over. So when its caches are released, it starts the search
again: the same passes give the same bits on every backend.
"""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import NamedTuple

from backends.cache.kinds import peak_bytes
from backends.cache.kv_cache import KvCache
from backends.protocol import SampledToken, Span
from gateway.engine.beam_search import BeamSearch, Hypothesis
from gateway.engine.generator import Generator
from gateway.engine.job import Delta, Job
from gateway.engine.kv_cache_allocator import KvCacheAllocator
from gateway.engine.progress import PromptProgress
from gateway.engine.reply_builder import ReplyBuilder


class _Fork(NamedTuple):
    """The cache of a beam that was dropped, which is to go on from another's."""

    cache: KvCache
    parent: KvCache
    shared: int  # positions in which the two agree already


class BeamGenerator(Generator):
    """Its `tokens` and its `cache` are those of the best beam."""

    def __init__(
        self, job: Job, request: object, mask_threads: Executor, progress: PromptProgress | None
    ) -> None:
        if job.grammar or job.stops or not job.backend.info.encoder_decoder:
            raise ValueError("beams need an encoder-decoder, and take no grammar and no stops")
        super().__init__(job, request, mask_threads, progress)
        self._start = self.tokens
        self._search = BeamSearch(job)
        self._caches: list[KvCache] = []  # one for each beam
        self._forks: list[_Fork] = []  # left to the next pass, where a fault is recovered from
        self._furthest = len(self.tokens)  # of all its attempts

    @property
    def caches(self) -> list[KvCache]:
        return self._caches

    def missing_bytes(self) -> int:
        """It claims room for all beams, as far as it has been, so as not to start again in vain."""
        job = self.job
        backend = job.backend
        needed = peak_bytes(
            backend.cache_kinds,
            self._furthest,
            len(job.prompt),
            backend.info.step_tokens,
            forks=job.num_beams,
        )
        held = {page for cache in self._caches for page in cache.pages()}
        return needed - sum(page.nbytes for page in held)

    def missing_bytes_to_speculate(self, extra_tokens: int) -> int:
        return self.missing_bytes()

    def acquire_cache(self, memory: KvCacheAllocator) -> None:
        self.cache = memory.new_cache(self.job.backend, self.job.prompt)
        self._caches = [self.cache]

    def release_cache(self, *, corrupted: bool = False) -> None:
        for cache in self._caches:
            cache.release(corrupted=corrupted)
        self.cache = None
        self.tokens = self._start
        self.position = 0
        self._search = BeamSearch(self.job)
        self._caches = []
        self._forks = []

    def spans(self, count: int, draft: Sequence[int] = (), *, for_head: bool = False) -> list[Span]:
        self.progress.has_begun = True
        while self._forks:
            cache, parent, shared = self._forks[-1]
            cache.follow(parent, shared, self.position)
            self._forks.pop()

        end = self.position + count
        row_params = [self._search.params] if end == len(self.tokens) else []
        spans = []
        for beam, cache in zip(self._search.beams, self._caches, strict=True):
            tokens = [beam.reply[-1].token] if beam.reply else self._start[self.position : end]
            spans.append(Span(cache, self.position, tokens, row_params, self._is_invariant))
        return spans

    def params_after_pending_token(self) -> None:
        """Which beams go on depends on all their tokens."""

    def advance(
        self, count: int, draft: Sequence[int], sampled_tokens: Sequence[SampledToken]
    ) -> Delta | None:
        self.progress.note_pass(self.position, self.position + count)
        self.position += count
        if self.uncomputed_tokens:
            return None
        parents = self._search.beams
        self._search.advance(sampled_tokens)
        if not self._search.beams:
            return self._result()

        self._hand_down_caches(parents)
        self.cache = self._caches[0]
        self.tokens = self._start + [sampled.token for sampled in self._search.beams[0].reply]
        if len(self.tokens) > self._furthest:  # or a fault that always comes would never end it
            self._furthest = len(self.tokens)
            self._forget_faults()
        return None

    def _hand_down_caches(self, parents: Sequence[Hypothesis]) -> None:
        """A beam's best child takes its cache. The others take those of the beams with none."""
        children = self._search.beams
        childless = sorted(set(range(len(parents))) - {child.parent for child in children})
        inherited = set()
        caches = []
        for child in children:
            parent_cache = self._caches[child.parent]
            if child.parent not in inherited:
                inherited.add(child.parent)
                caches.append(parent_cache)
            elif childless:
                dropped = childless.pop()
                shared = len(self._start) + parents[dropped].shared_length(parents[child.parent])
                self._forks.append(_Fork(self._caches[dropped], parent_cache, shared))
                caches.append(self._caches[dropped])
            else:
                caches.append(parent_cache.fork())
        for dropped in childless:
            self._caches[dropped].release()
        self._caches = caches

    def _result(self) -> Delta:
        best, *others = map(self._delta, self._search.finished)
        return replace(best, alternatives=[d.text for d in others if self._is_whole(d)])

    def _is_whole(self, delta: Delta) -> bool:
        """An alternative could not say that it was cut short, or that it lacks a letter."""
        ids = [token.sampled.token for token in delta.tokens]
        return delta.finish == "stop" and self.job.vocabulary.unknown_id not in ids

    def _delta(self, hypothesis: Hypothesis) -> Delta:
        reply = ReplyBuilder(self.job)
        for sampled in hypothesis.reply:
            reply.add(sampled)
        return reply.take()
