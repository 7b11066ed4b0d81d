"""Decides which generators hold a cache. Memory is counted before it is allocated.

Requests share memory fairly. The first generator of every request comes before the second of any,
and further ones come in the order of how much their request would then hold. A generator that has
to give way is preempted; its pages stay in the prefix index for as long as there is room.
"""

from collections import Counter
from collections.abc import Sequence

from backends.cache.kinds import peak_bytes
from gateway.engine.generator import Generator
from gateway.engine.kv_cache_allocator import KvCacheAllocator

Failures = dict[Generator, Exception]


def admit(generators: Sequence[Generator], memory: KvCacheAllocator, max_running: int) -> Failures:
    """Admits and preempts. Returns the generators that can never run, with the reason."""
    admission = _Admission(generators, memory, max_running)
    failures: Failures = {}
    if len(admission.running) < len(generators) or admission.is_overfull():
        failures = admission.rebalance()
    if _spare_bytes(admission.running, memory) < 0:
        for generator in admission.running:
            generator.release_draft_cache()
    return failures


def has_room_to_speculate(
    running: Sequence[Generator], memory: KvCacheAllocator, tokens: int
) -> bool:
    """Drafts and overlapped passes write past a generator's tokens, which takes more memory."""
    needed = sum(generator.missing_bytes_to_speculate(tokens) for generator in running)
    return needed <= memory.pool.available_bytes


def _spare_bytes(running: Sequence[Generator], memory: KvCacheAllocator) -> int:
    """What is left of the pool once all of them have fed their tokens. Shared pages count once."""
    return memory.pool.available_bytes - sum(generator.missing_bytes() for generator in running)


class _Admission:
    """One step's decisions."""

    def __init__(
        self, generators: Sequence[Generator], memory: KvCacheAllocator, max_running: int
    ) -> None:
        self.running = [generator for generator in generators if generator.cache]
        self._generators = generators
        self._memory = memory
        self._max_running = max_running

    def is_overfull(self) -> bool:
        return len(self.running) > self._max_running or self._shortage() > 0

    def rebalance(self) -> Failures:
        claims = _bytes_of_earlier_choices(self._generators)
        by_priority = sorted(self._generators, key=claims.__getitem__)
        self.running = [generator for generator in by_priority if generator.cache]
        while self.running and self.is_overfull():
            self.running.pop().release_cache()

        failures: Failures = {}
        is_blocked = False
        for generator in by_priority:
            if generator.cache or self._waits_for_its_prompt(generator):
                continue
            # Nobody overtakes one that waits, or small requests could hold back a large one for
            # ever. The exception is a choice whose prompt is in memory now, and may not be later.
            if is_blocked and not self._siblings(generator):
                continue
            preemptible = [other for other in self.running if claims[other] > claims[generator]]
            try:
                if self._try_to_run(generator, [] if is_blocked else preemptible):
                    self.running = [other for other in by_priority if other.cache]
                elif is_blocked:
                    break
                else:
                    is_blocked = True
            except Exception as fault:
                generator.release_cache()
                failures[generator] = fault
        return failures

    def _try_to_run(self, generator: Generator, preemptible: list[Generator]) -> bool:
        if len(self.running) == self._max_running and not preemptible:
            return False
        generator.acquire_cache(self._memory)
        self.running.append(generator)
        if self._shortage() > _bytes_freed_by(preemptible):
            self.running.pop().release_cache()
            if not self.running:
                raise MemoryError("the request outgrew the cache memory")
            return False
        while preemptible and self.is_overfull():
            preempted = preemptible.pop()
            self.running.remove(preempted)
            preempted.release_cache()
        return True

    def _shortage(self) -> int:
        """A draft model's cache is no reason to wait, since it can be dropped."""
        droppable = sum(generator.draft_cache_bytes for generator in self.running)
        return -(_spare_bytes(self.running, self._memory) + droppable)

    def _siblings(self, generator: Generator) -> list[Generator]:
        """The running choices of the same prompt, if they can share its pages."""
        job = generator.job
        if self._memory.index is None or job.scores_prompt or job.backend.info.encoder_decoder:
            return []
        return [other for other in self.running if other.job.prompt is job.prompt]

    def _waits_for_its_prompt(self, generator: Generator) -> bool:
        return any(sibling.uncomputed_tokens > 1 for sibling in self._siblings(generator))


def _bytes_of_earlier_choices(generators: Sequence[Generator]) -> dict[Generator, int]:
    """For each generator, what the earlier ones of its request need.

    It goes by their prompts, so that the order does not change with each token.
    """
    totals: Counter[object] = Counter()
    claims = {}
    for generator in generators:
        backend = generator.job.backend
        length = len(generator.job.prompt)
        claims[generator] = totals[generator.request]
        totals[generator.request] += peak_bytes(
            backend.cache_kinds, length, length, backend.info.step_tokens, generator.job.num_beams
        )
    return claims


def _bytes_freed_by(generators: Sequence[Generator]) -> int:
    leases = Counter(page for g in generators for cache in g.caches for page in cache.pages())
    theirs_alone = sum(page.nbytes for page, count in leases.items() if count == page.leases)
    return theirs_alone + sum(generator.missing_bytes() for generator in generators)
