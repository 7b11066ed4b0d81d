"""Runs the generators, one step at a time: admit, plan, run, and hand out what came of it."""

import logging
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait

from backends.protocol import Backend, Choice, Span
from gateway.engine import lookahead
from gateway.engine.admission import admit, has_room_to_speculate
from gateway.engine.batching import Batch, plan_step
from gateway.engine.budget import Budget
from gateway.engine.caches import Caches
from gateway.engine.drafts import LONGEST_DRAFT
from gateway.engine.generator import Generator
from gateway.engine.job import Delta, Job
from gateway.engine.recovery import recover
from gateway.engine.step_size import StepSize
from gateway.engine.trace import Tracer
from gateway.errors import GenerationError

log = logging.getLogger(__name__)

MASK_PATIENCE = 0.002  # seconds

Event = tuple[Generator, Delta | GenerationError]


class Scheduler:
    def __init__(self, budget: Budget, trace: Tracer | None = None) -> None:
        self.budget = budget
        self.caches = Caches(budget)
        self.generators: list[Generator] = []  # the one that has waited longest comes first
        self._trace = trace
        self._steps = 0
        self._step_sizes: dict[Backend, StepSize] = {}
        self._mask_threads = ThreadPoolExecutor(budget.open_generators, "masks")

    def generator_for(self, job: Job, request: object) -> Generator:
        return Generator(job, request, self._mask_threads)

    def step(self) -> list[Event]:
        """As a rule one pass for each model, and one more for each generator that runs alone."""
        self._steps += 1
        self.drop_cancelled()
        failures = admit(self.generators, self.caches, self.budget.open_generators)
        events = [self._fail(generator, fault) for generator, fault in failures.items()]

        running = [generator for generator in self.generators if generator.cache]
        may_speculate = has_room_to_speculate(running, self.caches, LONGEST_DRAFT)
        ready, failed = self._await_masks([g for g in running if not g.paused])
        events += failed
        if self.generators and not ready:
            time.sleep(MASK_PATIENCE)

        for backend in dict.fromkeys(generator.job.backend for generator in ready):
            batches = plan_step(
                [generator for generator in ready if generator.job.backend is backend],
                self._step_size(backend).tokens,
                self.budget,
                shortest_first=self._steps % 2 == 1,  # by turns, so that no length starves
                may_draft=may_speculate,
            )
            for batch in batches:
                if all(feed.generator.cache for feed in batch):  # a fault may have closed some
                    events += self._run(backend, batch, may_look_ahead=may_speculate)
        return events

    def drop_cancelled(self) -> None:
        for generator in [g for g in self.generators if g.cancelled]:
            generator.close()
            self.generators.remove(generator)

    def forget(self, backend: Backend) -> None:
        self.caches.forget(backend)
        self._step_sizes.pop(backend, None)

    def _await_masks(self, generators: list[Generator]) -> tuple[list[Generator], list[Event]]:
        """A generator whose grammar is slow sits this step out, so it stalls no other."""
        masks = {g: g.constraint.mask for g in generators if g.constraint}
        late = wait(masks.values(), MASK_PATIENCE).not_done if masks else ()
        ready = []
        failed = []
        for generator in generators:
            mask = masks.get(generator)
            if mask in late:
                continue
            if mask and (fault := mask.exception()):
                failed.append(self._fail(generator, fault))
            else:
                ready.append(generator)
        return ready, failed

    def _run(self, backend: Backend, batch: Batch, *, may_look_ahead: bool) -> Iterator[Event]:
        step_size = self._step_size(backend)
        rows = sum(feed.rows - feed.draft_tokens for feed in batch)
        try:
            drafts = [feed.generator.draft(feed.draft_tokens) for feed in batch]
            rows += sum(map(len, drafts))
            spans = [f.generator.span(f.tokens, d) for f, d in zip(batch, drafts, strict=True)]
            looks_ahead = may_look_ahead and backend.info.runs_ahead and not any(drafts)
            answers = self._pass(backend, batch, spans, looks_ahead=looks_ahead)
        except Exception as fault:
            if culprit := recover(batch, rows, fault, step_size, self.caches, self.generators):
                yield self._fail(culprit, fault)
            return
        step_size.note_success(rows)

        for feed, draft, choices in zip(batch, drafts, answers, strict=True):
            try:
                delta = feed.generator.advance(feed.tokens, draft, choices)
            except Exception as fault:
                yield self._fail(feed.generator, fault)
                continue
            if delta and delta.finish:
                self._retire(feed.generator)
            if delta:
                yield feed.generator, delta

    def _pass(
        self, backend: Backend, batch: Batch, spans: Sequence[Span], *, looks_ahead: bool
    ) -> list[list[Choice]]:
        began = time.perf_counter()
        for span in spans:
            span.cache.reserve(span.position, span.end)
        lookaheads = [feed.generator.lookahead for feed in batch]
        ticket = lookahead.submit(backend, spans, lookaheads)
        if looks_ahead and all(feed.tokens == feed.generator.unfed for feed in batch):
            picks = [pick for feed in batch if (pick := feed.generator.pick_after_next())]
            if len(picks) == len(batch):  # else the next step must pass over the weights anyway
                lookahead.begin_next(backend, spans, ticket, picks, lookaheads)
        answers = ticket.wait()
        if self._trace:
            self._trace(began, spans)
        return answers

    def _step_size(self, backend: Backend) -> StepSize:
        if backend not in self._step_sizes:
            full = backend.info.step_tokens
            self._step_sizes[backend] = StepSize(min(full, self.budget.step_tokens or full))
        return self._step_sizes[backend]

    def _retire(self, generator: Generator) -> None:
        generator.close()
        self.generators.remove(generator)
        # Its request has had a turn, so the rest of it goes behind the others.
        rest = [g for g in self.generators if g.request is generator.request]
        others = [g for g in self.generators if g.request is not generator.request]
        self.generators = others + rest

    def _fail(self, generator: Generator, fault: BaseException) -> Event:
        log.error("A request failed", exc_info=fault)
        generator.close()
        self.generators.remove(generator)
        return generator, GenerationError(f"Generation failed: {str(fault) or repr(fault)}")
