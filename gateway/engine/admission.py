"""Decides which generators hold a cache. Memory is counted before it is allocated.

Requests share memory fairly. The first generator of every request comes before the second of any,
and further ones come in the order of how much their request would then hold. A generator that has
to give way is closed; its pages stay in the prefix index for as long as there is room.
"""

from collections import Counter
from collections.abc import Sequence

from backends.cache.kinds import peak_bytes
from gateway.engine.caches import Caches
from gateway.engine.generator import Generator

Failures = dict[Generator, Exception]


def spare_bytes(running: Sequence[Generator], caches: Caches, extra_tokens: int = 0) -> int:
    """What is left of the pool once all of them have fed their tokens. Shared pages count once."""
    missing = sum(generator.missing_bytes(extra_tokens) for generator in running)
    return caches.pool.available_bytes - missing


def admit(generators: Sequence[Generator], caches: Caches, places: int) -> Failures:
    """Opens and closes caches. Returns the generators that can never run, with the reason."""
    running = [generator for generator in generators if generator.cache]

    def overfull() -> bool:
        return len(running) > places or spare_bytes(running, caches) < 0

    if len(running) == len(generators) and not overfull():
        return {}
    ahead = _bytes_ahead(generators)
    ranked = sorted(generators, key=ahead.__getitem__)
    rank = {generator: index for index, generator in enumerate(ranked)}
    running.sort(key=rank.__getitem__)
    while running and overfull():
        running.pop().close()

    failures: Failures = {}
    for generator in ranked:
        if generator.cache or _waits_for_its_prompt(generator, running, caches):
            continue
        may_displace = running and ahead[running[-1]] > ahead[generator]
        if len(running) == places and not may_displace:
            break
        try:
            generator.open(caches)
        except Exception as fault:
            failures[generator] = fault
            continue
        running.insert(0, generator)
        while overfull() and ahead[running[-1]] > ahead[generator]:
            running.pop().close()
        if overfull():
            running.pop(0).close()
            if running:
                break  # or a stream of small requests could hold back a large one for ever
            failures[generator] = MemoryError("the request outgrew the cache memory")
        running.sort(key=rank.__getitem__)
    return failures


def _bytes_ahead(generators: Sequence[Generator]) -> dict[Generator, int]:
    """For each generator, what the earlier ones of its request need.

    It goes by their prompts, so that the order does not change with each token.
    """
    totals: Counter[object] = Counter()
    ahead = {}
    for generator in generators:
        backend = generator.job.backend
        length = len(generator.job.prompt)
        ahead[generator] = totals[generator.request]
        needed = peak_bytes(backend.cache_kinds, length, length, backend.info.step_tokens)
        totals[generator.request] += needed
    return ahead


def _waits_for_its_prompt(generator: Generator, running: list[Generator], caches: Caches) -> bool:
    """The other choices of a prompt wait until the first has read it, and then share its pages."""
    job = generator.job
    if caches.index is None or job.scores_prompt or job.backend.info.encoder_decoder:
        return False
    return any(other.job.prompt is job.prompt and other.unfed > 1 for other in running)
