"""Plans one step of one model, as plain data.

There is no prefill phase and no decode phase. Each generator has unfed tokens, and a step spends
a budget on them: first one for each generator that decodes, then the rest on prompts.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gateway.engine.generator import Generator
from gateway.engine.limits import EngineLimits


@dataclass(frozen=True)
class ScheduledChunk:
    generator: Generator
    tokens: int
    draft_tokens: int = 0  # at most

    @property
    def rows(self) -> int:
        fed = self.tokens * len(self.generator.caches)
        return fed + self.draft_tokens + self.generator.encoder_tokens


Batch = list[ScheduledChunk]  # one pass


def plan_step(
    ready: Sequence[Generator],
    step_tokens: int,
    limits: EngineLimits,
    *,
    shortest_first: bool,
    may_draft: bool,
) -> list[Batch]:
    decoding = [generator for generator in ready if _work(generator) == 1]
    prefilling = [generator for generator in ready if _work(generator) > 1]
    if shortest_first:
        prefilling.sort(key=_work)

    draft_tokens = 0
    if decoding and may_draft and not prefilling:
        rows_each = min(limits.draft_rows, step_tokens) // sum(len(g.caches) for g in decoding)
        draft_tokens = max(rows_each - 1, 0)
    chunks = [ScheduledChunk(g, 1, 0 if g.faults else draft_tokens) for g in decoding]

    # Nobody sees the gaps between a beam search's tokens.
    streams = any(generator.job.num_beams == 1 for generator in decoding)
    prefill_tokens = max(int(step_tokens * limits.prefill_share), 1) if streams else step_tokens
    chunks += _prefill(prefilling, prefill_tokens)
    return _batches(chunks, step_tokens)


def _work(generator: Generator) -> int:
    return generator.uncomputed_tokens + generator.encoder_tokens


def _prefill(generators: Sequence[Generator], tokens: int) -> Iterator[ScheduledChunk]:
    for generator in generators:
        chunk = ScheduledChunk(generator, generator.chunk_size(tokens))
        yield chunk
        tokens -= chunk.rows
        if tokens <= 0:
            return


def _batches(chunks: Sequence[ScheduledChunk], step_tokens: int) -> list[Batch]:
    plain = []
    invariant = []
    alone: list[Batch] = []
    for chunk in chunks:
        if _runs_alone(chunk.generator):
            alone.append([chunk])
        elif chunk.generator.job.uses_invariant_spans:
            invariant.append(chunk)
        else:
            plain.append(chunk)
    return _filled(plain, step_tokens) + _filled(invariant, step_tokens) + alone


def _filled(chunks: Sequence[ScheduledChunk], step_tokens: int) -> list[Batch]:
    batches: list[Batch] = []
    rows = step_tokens
    for chunk in chunks:
        if rows >= step_tokens:
            batches.append([])
            rows = 0
        batches[-1].append(chunk)
        rows += chunk.rows
    return batches


def _runs_alone(generator: Generator) -> bool:
    """After a failed pass too, so that the next fault points to one request."""
    cannot_share = generator.needs_fixed_chunks or not generator.job.backend.info.supports_batching
    return cannot_share or generator.faults > 0
