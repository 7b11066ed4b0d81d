"""What follows a pass that failed.

Nothing says whether the fault came from the size of the pass or from one of its requests. So the
step is halved, and each generator goes on alone until it has a token. Only one that still fails,
when nothing more can be tried, is given up.
"""

import logging
from collections.abc import Sequence

from backends.cache.store import CacheLost
from gateway.engine.batching import Batch
from gateway.engine.caches import Caches
from gateway.engine.generator import Generator
from gateway.engine.step_size import StepSize

log = logging.getLogger(__name__)

MOST_REREADS = 4  # where each fault spoils the cache, trying smaller steps has a price


def recover(
    batch: Batch,
    rows: int,
    fault: Exception,
    step_size: StepSize,
    caches: Caches,
    generators: Sequence[Generator],
) -> Generator | None:
    """Returns the generator to give up, if there is one."""
    _close_spoilt(batch, fault, caches, generators)
    for feed in batch:
        feed.generator.faults += 1
    first = batch[0].generator
    lacks_memory = isinstance(fault, MemoryError) or isinstance(fault.__cause__, MemoryError)
    may_go_on = lacks_memory or first.cache is not None or first.faults <= MOST_REREADS
    is_divisible = rows - first.encoder_tokens > 1 and not first.job.runs_in_fixed_passes

    if len(batch) > 1 or (is_divisible and may_go_on):
        step_size.shrink(rows)
        log.warning(
            "A pass of %d tokens failed (%r); steps are now %d tokens",
            rows,
            fault,
            step_size.tokens,
        )
    elif lacks_memory and caches.pool.held_bytes > caches.pool.leased_bytes:
        log.warning("The smallest pass failed (%r); giving up some cached prefixes", fault)
        caches.pool.give_back_idle()
    elif first.faults > 1:
        step_size.reset()
        return first
    return None


def _close_spoilt(
    batch: Batch, fault: Exception, caches: Caches, generators: Sequence[Generator]
) -> None:
    """Pages survive a failed pass, so as a rule nothing has to be fed again."""
    if isinstance(fault, CacheLost):
        lost = batch[0].generator.job.models
        for generator in generators:
            if any(model in lost for model in generator.job.models):
                generator.close(spoilt=True)
        for model in lost:
            caches.forget(model)
    for feed in batch:
        if feed.generator.cache and feed.generator.cache.has_state:
            feed.generator.close(spoilt=True)
