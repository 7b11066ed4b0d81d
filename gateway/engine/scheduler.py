"""Decides who is fed what, one step at a time.

There is no prefill phase and no decode phase. Each generator has unfed tokens, and a step spends
a budget on them, running streams first. Memory is counted before it is allocated.
"""

import logging
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any

from backends.protocol import Span
from gateway.engine.generator import Generator
from gateway.engine.job import Delta, Job
from gateway.engine.prefixes import PrefixCache
from gateway.engine.trace import Tracer
from gateway.errors import GenerationError

log = logging.getLogger(__name__)

MASK_PATIENCE = 0.002  # seconds

Event = tuple[Generator, Delta | GenerationError]
Batch = list[tuple[Generator, Span[Any]]]


@dataclass(frozen=True)
class Budget:
    memory: int  # bytes for all caches
    prefix_memory: int  # the part of it that cached prefixes may take
    step_tokens: int = 256
    tokens_beside_streams: int = 64  # a short step keeps the gaps in running streams short
    draft_rows: int = 16  # shared by the streams; more rows than this cost their full price
    open_generators: int = 64


class Scheduler:
    def __init__(self, budget: Budget, trace: Tracer | None = None) -> None:
        self._trace = trace
        self.budget = budget
        self.prefixes = PrefixCache(budget.prefix_memory)
        self.generators: list[Generator] = []  # oldest first
        self._steps = 0
        self._masking = ThreadPoolExecutor(budget.open_generators, "masks")

    def generator_for(self, job: Job) -> Generator:
        return Generator(job, self.prefixes, self._masking)

    def step(self) -> list[Event]:
        """One forward pass for each model, and one more for each generator that runs alone."""
        self._steps += 1
        events: list[Event] = []
        self.drop_cancelled()
        events += self._fit_memory()
        ready = self._with_masks([g for g in self.generators if g.is_open and not g.paused], events)
        if self.generators and not ready:
            time.sleep(MASK_PATIENCE)
        for backend in dict.fromkeys(g.job.backend for g in ready):
            planned = list(self._plan([g for g in ready if g.job.backend is backend]))
            alone = [[pair] for pair in planned if pair[0].exact or pair[0].suspect]
            together = [pair for pair in planned if not (pair[0].exact or pair[0].suspect)]
            for batch in filter(None, [together, *alone]):
                events += self._run(batch)
        return events

    def drop_cancelled(self) -> None:
        for generator in [g for g in self.generators if g.cancelled]:
            self._retire(generator)

    def _fit_memory(self) -> Iterator[Event]:
        """The oldest generators get room. Cached prefixes give way first, then the newest."""
        free, places = self.budget.memory, self.budget.open_generators
        admitted: list[Generator] = []
        for generator in list(self.generators):
            if generator.cache_bytes > self.budget.memory:
                yield self._fail(generator, MemoryError("the request outgrew the cache memory"))
            elif places == 0 or generator.cache_bytes > free:
                places = 0  # or a stream of small requests could hold back a large one for ever
                generator.close()
            elif generator.is_open or not self._can_share_soon(generator, admitted):
                free, places = free - generator.cache_bytes, places - 1
                admitted.append(generator)
        self.prefixes.shrink_to(free)
        for generator in admitted:
            try:
                if not generator.is_open:
                    generator.open()
            except Exception as fault:
                yield self._fail(generator, fault)

    def _can_share_soon(self, generator: Generator, earlier: list[Generator]) -> bool:
        """The other choices of a request wait for the first to read their prompt."""
        if not self.prefixes.capacity or generator.job.scores_prompt:
            return False
        return any(g.job.prompt is generator.job.prompt and not g.reply.ids for g in earlier)

    def _with_masks(self, generators: list[Generator], events: list[Event]) -> list[Generator]:
        """A generator whose grammar is slow sits this step out, so it stalls no other."""
        masks = {g: g.constraint.mask for g in generators if g.constraint}
        late = wait(masks.values(), MASK_PATIENCE).not_done if masks else ()
        ready = []
        for generator in generators:
            mask = masks.get(generator)
            if mask in late:
                continue
            if mask and (fault := mask.exception()):
                events.append(self._fail(generator, fault))
            else:
                ready.append(generator)
        return ready

    def _plan(self, ready: list[Generator]) -> Iterator[tuple[Generator, Span[Any]]]:
        streams = [g for g in ready if g.unfed == 1]
        readers = [g for g in ready if g.unfed > 1]
        for generator in streams:
            rows = 1 if readers else max(1, self.budget.draft_rows // len(streams))
            yield generator, generator.span(rows)
        if self._steps % 2:  # by turns, so that neither a long prompt nor a short one starves
            readers.sort(key=lambda generator: generator.unfed)
        budget = self.budget.tokens_beside_streams if streams else self.budget.step_tokens
        for generator in readers:
            span = generator.span(budget)
            budget -= len(span.tokens) + generator.extra_cost
            yield generator, span
            if budget <= 0:
                break

    def _run(self, batch: Batch) -> Iterator[Event]:
        spans, began = [span for _, span in batch], time.perf_counter()
        try:
            results = batch[0][0].job.backend.forward(spans)
        except Exception as fault:
            yield from self._recover([generator for generator, _ in batch], fault)
            return
        if self._trace:
            self._trace(began, spans)
        for (generator, span), choices in zip(batch, results, strict=True):
            try:
                delta = generator.advance(span, choices)
                if delta and delta.finish:
                    self._retire(generator)
            except Exception as fault:
                yield self._fail(generator, fault)
            else:
                if delta:
                    yield generator, delta

    def _recover(self, spoilt: list[Generator], fault: Exception) -> Iterator[Event]:
        """Each is fed again, alone and once, so that only the one at fault fails."""
        self.prefixes.shrink_to(0)  # the fault may have been a lack of memory
        for generator in spoilt:
            generator.close()
            if generator.suspect:
                yield self._fail(generator, fault)
            generator.suspect = True

    def _retire(self, generator: Generator) -> None:
        try:
            generator.keep_prefix()
        except Exception:  # the reply itself is complete, so this costs only speed
            log.exception("Could not keep a prefix")
        generator.close()
        self.generators.remove(generator)

    def _fail(self, generator: Generator, fault: BaseException) -> Event:
        log.error("A request failed", exc_info=fault)
        generator.close()
        self.generators.remove(generator)
        return generator, GenerationError(f"Generation failed: {str(fault) or repr(fault)}")
