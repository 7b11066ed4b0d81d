"""Runs the generators, one step at a time: admit, plan, run, and hand out what came of it.

A step begins with the disk's turn, and the encoders', for pictures and embeddings.
"""

import logging
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait

from backends.protocol import Backend, SampledToken, SamplingParams, Span
from gateway.engine import overlap
from gateway.engine.admission import Failures, admit, has_room_to_speculate
from gateway.engine.batching import Batch, ScheduledChunk, plan_step
from gateway.engine.beam_generator import BeamGenerator
from gateway.engine.drafts.costs import PassCosts
from gateway.engine.drafts.draft_passes import run_draft_passes
from gateway.engine.encoders import Encoders
from gateway.engine.generator import Generator
from gateway.engine.job import Delta, Job
from gateway.engine.kv_cache_allocator import KvCacheAllocator
from gateway.engine.limits import MAX_DRAFT_TOKENS, EngineLimits
from gateway.engine.progress import PromptProgress
from gateway.engine.recovery import recover, unplannable
from gateway.engine.step_size import StepSize
from gateway.engine.trace import Tracer
from gateway.errors import GenerationError

log = logging.getLogger(__name__)

MASK_TIMEOUT = 0.002  # seconds

Output = tuple[Generator, Delta | GenerationError]


class Scheduler:
    def __init__(self, limits: EngineLimits, trace: Tracer | None = None) -> None:
        self.limits = limits
        self.memory = KvCacheAllocator(limits)
        self.generators: list[Generator] = []  # the one that has waited longest comes first
        self.encoders = Encoders(limits)
        self.pass_costs = PassCosts()
        self._trace = trace
        self._steps = 0
        self._seconds_generated = 0.0  # in the last step
        self._step_sizes: dict[Backend, StepSize] = {}
        # Each generator may be working on its next mask, and on those of a draft that came late.
        self._mask_threads = ThreadPoolExecutor(2 * limits.max_running, "masks")

    @property
    def is_idle(self) -> bool:
        return not (self.generators or self._is_saving) and self.encoders.is_idle

    @property
    def _is_saving(self) -> bool:
        return bool(self.memory.disk and not self.memory.disk.is_idle)

    def generator_for(
        self, job: Job, request: object, progress: PromptProgress | None = None
    ) -> Generator:
        kind = BeamGenerator if job.num_beams > 1 and job.max_tokens else Generator
        return kind(job, request, self._mask_threads, progress)

    def step(self) -> list[Output]:
        """As a rule one pass for each model, and one more for each generator that runs alone."""
        outputs: list[Output] = []
        try:
            for output in self._step():
                outputs.append(output)
        except Exception as fault:  # outside a pass, which has a recovery of its own
            if not self.generators:
                raise
            culprits = unplannable(self.generators, self.limits)
            outputs += [self._fail(g, fault) for g in culprits or list(self.generators)]
        return outputs

    def _step(self) -> Iterator[Output]:
        self._steps += 1
        self.drop_cancelled()
        failures = admit(self.generators, self.memory, self.limits.max_running)
        yield from self._fail_all(failures)
        yield from self._fail_all(self._disk_turn())
        admitted = [g for g in self.generators if g.cache and not g.is_loading_prefix]
        yield from self._fail_all(self.encoders.take_turn(admitted, self._seconds_generated))

        running = [generator for generator in self.generators if generator.cache]
        may_speculate = has_room_to_speculate(running, self.memory, MAX_DRAFT_TOKENS)
        unblocked = [generator for generator in running if not generator.is_blocked]
        ready, failed = self._await_masks(unblocked)
        yield from failed
        if (self.generators or self._is_saving) and not (ready or self.encoders.is_busy):
            time.sleep(MASK_TIMEOUT)

        began = time.perf_counter()
        for backend in dict.fromkeys(generator.job.backend for generator in ready):
            batches = plan_step(
                [generator for generator in ready if generator.job.backend is backend],
                self._step_size(backend).tokens,
                self.limits,
                shortest_first=self._steps % 2 == 1,  # by turns, so that no length starves
                may_draft=may_speculate,
            )
            for batch in batches:
                if all(chunk.generator.cache for chunk in batch):  # a fault may have cost one
                    yield from self._run(backend, batch, may_speculate=may_speculate)
        self._seconds_generated = time.perf_counter() - began if ready else 0.0

    def drop_cancelled(self) -> None:
        for generator in [g for g in self.generators if g.cancelled]:
            generator.release_cache()
            self.generators.remove(generator)

    def forget(self, backend: Backend) -> None:
        self.memory.forget(backend)
        self.encoders.pictures.forget(backend)
        self.pass_costs.forget(backend)
        self._step_sizes.pop(backend, None)

    def _disk_turn(self) -> Failures:
        if not self.memory.disk:
            return {}
        self.memory.disk.write_some()
        failures: Failures = {}
        for generator in self.generators:
            if generator.cache and generator.is_loading_prefix:
                try:
                    generator.load_prefix(self.memory)
                except Exception as fault:
                    generator.release_cache()
                    failures[generator] = fault
        return failures

    def _await_masks(self, generators: list[Generator]) -> tuple[list[Generator], list[Output]]:
        """A generator whose grammar is slow sits this step out, so it stalls no other."""
        masks = {g: g.constraint.mask for g in generators if g.constraint}
        late = wait(masks.values(), MASK_TIMEOUT).not_done if masks else ()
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

    def _run(self, backend: Backend, batch: Batch, *, may_speculate: bool) -> Iterator[Output]:
        step_size = self._step_size(backend)
        rows = sum(chunk.rows - chunk.draft_tokens for chunk in batch)
        try:
            drafts = self._drafts(backend, batch)
            rows += sum(map(len, drafts))
            drafting = any(drafts) or any(map(_expects_draft, batch))
            overlaps = may_speculate and backend.info.supports_overlap and not drafting
            for_head = may_speculate and not overlaps  # hidden rows must be waited for
            spans = [
                chunk.generator.spans(chunk.tokens, draft, for_head=for_head)
                for chunk, draft in zip(batch, drafts, strict=True)
            ]
            answers = self._pass(backend, batch, spans, overlaps=overlaps)
        except Exception as fault:
            if culprit := recover(batch, rows, fault, step_size, self.memory, self.generators):
                yield self._fail(culprit, fault)
            return
        step_size.note_success(rows)

        for chunk, draft, sampled_tokens in zip(batch, drafts, answers, strict=True):
            try:
                delta = chunk.generator.advance(chunk.tokens, draft, sampled_tokens)
            except Exception as fault:
                yield self._fail(chunk.generator, fault)
                continue
            if delta and delta.finish:
                self._retire(chunk.generator)
            if delta:
                yield chunk.generator, delta

    def _drafts(self, backend: Backend, batch: Batch) -> list[list[int]]:
        drafters = [chunk.generator.begin_draft(chunk.draft_tokens) for chunk in batch]
        run_draft_passes(list(filter(None, drafters)), backend, len(batch), self.pass_costs)
        return [chunk.generator.draft() for chunk in batch]

    def _pass(
        self, backend: Backend, batch: Batch, spans_of: Sequence[list[Span]], *, overlaps: bool
    ) -> list[list[SampledToken]]:
        """Takes each generator's spans, and returns each generator's sampled tokens."""
        began = time.perf_counter()
        spans = [span for own in spans_of for span in own]
        for span in spans:
            span.cache.reserve(span.position, span.end)
        overlapped_passes = [c.generator.overlapped for c in batch for _ in c.generator.caches]
        pending_pass = overlap.submit(backend, spans, overlapped_passes)
        if overlaps and (next_params := _params_after_pending_tokens(batch)):
            invariant = batch[0].generator.job.uses_invariant_spans
            overlap.begin_next(
                backend, spans, pending_pass, next_params, overlapped_passes, invariant=invariant
            )
        answers = iter(pending_pass.wait())
        if any(chunk.draft_tokens and chunk.generator.job.draft_model for chunk in batch):
            rows = sum(len(span.tokens) for span in spans)
            self.pass_costs.note_pass(backend, rows, time.perf_counter() - began)
        if self._trace:
            self._trace(began, spans)
        return [[sampled for _ in own for sampled in next(answers)] for own in spans_of]

    def _step_size(self, backend: Backend) -> StepSize:
        if backend not in self._step_sizes:
            full = backend.info.step_tokens
            self._step_sizes[backend] = StepSize(min(full, self.limits.step_tokens or full))
        return self._step_sizes[backend]

    def _retire(self, generator: Generator) -> None:
        generator.release_cache()
        self.generators.remove(generator)
        # Its request has had a turn, so the rest of it goes behind the others.
        rest = [g for g in self.generators if g.request is generator.request]
        others = [g for g in self.generators if g.request is not generator.request]
        self.generators = others + rest

    def _fail_all(self, failures: Failures) -> list[Output]:
        return [self._fail(generator, fault) for generator, fault in failures.items()]

    def _fail(self, generator: Generator, fault: BaseException) -> Output:
        log.error("A request failed", exc_info=fault)
        generator.release_cache()
        self.generators.remove(generator)
        cause = str(fault) or repr(fault)
        return generator, GenerationError(f"Generation failed: {cause}")


def _expects_draft(chunk: ScheduledChunk) -> bool:
    is_prefill = chunk.tokens > 1
    return bool(is_prefill or chunk.draft_tokens) and chunk.generator.expects_draft()


def _params_after_pending_tokens(batch: Batch) -> list[SamplingParams] | None:
    """If any generator cannot go ahead, the next step must pass over the weights anyway."""
    row_params = []
    for chunk in batch:
        params = chunk.generator.params_after_pending_token()
        if params is None or chunk.tokens < chunk.generator.uncomputed_tokens:
            return None
        row_params.append(params)
    return row_params
