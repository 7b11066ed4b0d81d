"""What follows a pass that failed, or a step that could not be planned.

Nothing says whether the fault came from the size of the pass or from one of its requests. So the
step is halved, and each generator goes on alone until it has a token. Only one that still fails,
when nothing more can be tried, is given up.
"""

import logging
from collections.abc import Sequence

from backends.cache.pool import OutOfPages
from backends.cache.store import CacheLost
from gateway.engine.batching import Batch, plan_step
from gateway.engine.generator import Generator
from gateway.engine.kv_cache_allocator import KvCacheAllocator
from gateway.engine.limits import MAX_DRAFT_TOKENS, EngineLimits
from gateway.engine.step_size import StepSize

log = logging.getLogger(__name__)

# Where a fault corrupts the cache, each retry reads the whole prompt again.
MAX_REREADS = 3
MAX_REREADS_FOR_MEMORY = 7


def recover(
    batch: Batch,
    rows: int,
    fault: Exception,
    step_size: StepSize,
    memory: KvCacheAllocator,
    generators: Sequence[Generator],
) -> Generator | None:
    """Returns the generator to give up, if there is one."""
    if isinstance(fault, OutOfPages) and sum(bool(g.cache) for g in generators) > 1:
        return None  # the pool has lowered its capacity, so admission will make someone wait
    _release_corrupted(batch, fault, memory, generators)
    for chunk in batch:
        chunk.generator.faults += 1
    lacks_memory = isinstance(fault, MemoryError) or isinstance(fault.__cause__, MemoryError)
    if len(batch) > 1:
        _shrink(step_size, rows, fault, lacks_memory=lacks_memory)
        return None

    generator = batch[0].generator
    if _retry_alone(generator, rows, fault, step_size, memory, lacks_memory=lacks_memory):
        return None
    step_size.reset()
    return generator


def unplannable(generators: Sequence[Generator], limits: EngineLimits) -> list[Generator]:
    """Those for which a step cannot be planned even alone."""
    culprits = []
    for generator in generators:
        try:
            _plan_alone(generator, limits)
        except Exception:
            culprits.append(generator)
    return culprits


def _plan_alone(generator: Generator, limits: EngineLimits) -> None:
    """None of this changes anything."""
    if generator.cache is None:
        return
    generator.missing_bytes()
    generator.missing_bytes_to_speculate(MAX_DRAFT_TOKENS)
    if not generator.is_blocked:
        step_tokens = generator.job.backend.info.step_tokens
        plan_step([generator], step_tokens, limits, shortest_first=False, may_draft=True)


def _retry_alone(
    generator: Generator,
    rows: int,
    fault: Exception,
    step_size: StepSize,
    memory: KvCacheAllocator,
    *,
    lacks_memory: bool,
) -> bool:
    """Prepares the next thing to try for a pass of one generator. False if nothing is left."""
    must_reread = generator.cache is None
    max_rereads = MAX_REREADS_FOR_MEMORY if lacks_memory else MAX_REREADS
    if must_reread and generator.faults > max_rereads:
        return False
    tokens = (rows - generator.encoder_tokens) // generator.job.num_beams  # beams cannot be split
    if tokens > 1 and generator.can_split_chunk:
        generator.max_chunk = tokens // 2
        _shrink(step_size, rows, fault, lacks_memory=lacks_memory)
        return True
    if lacks_memory and memory.pool.held_bytes > memory.pool.leased_bytes:
        log.warning("The smallest pass failed (%r); giving up cached prefixes", fault)
        try:
            memory.pool.release_idle_memory(share=1 if must_reread else 1 / 2)
        except Exception:  # shrinking an arena takes memory too
            log.exception("The memory of the cached prefixes could not be given back")
            return False
        return True
    return generator.faults == 1


def _shrink(step_size: StepSize, rows: int, fault: Exception, *, lacks_memory: bool) -> None:
    # Other faults seldom come from the size, so a small pass is no reason for tiny steps.
    step_size.shrink(rows if lacks_memory else step_size.tokens)
    message = "A pass of %d tokens failed (%r); steps are now %d tokens"
    log.warning(message, rows, fault, step_size.tokens)


def _release_corrupted(
    batch: Batch, fault: Exception, memory: KvCacheAllocator, generators: Sequence[Generator]
) -> None:
    """Pages survive a failed pass, so as a rule nothing has to be fed again."""
    if isinstance(fault, CacheLost):
        lost = batch[0].generator.job.models
        for generator in generators:
            if any(model in lost for model in generator.job.models):
                generator.release_cache(corrupted=True)
        for model in lost:
            memory.forget(model)
    for chunk in batch:
        if chunk.generator.cache and chunk.generator.cache.has_state:
            chunk.generator.release_cache(corrupted=True)
