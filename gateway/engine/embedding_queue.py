"""Texts that wait for their vectors. They are packed into passes, which run a layer at a time.

Requests fill a pass by turns, so a query does not wait for all of a corpus. Where rounding depends
on the batch, a pass holds the texts of one request only, and so that request replays.
"""

import logging
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from backends.protocol import Embedder, EmbedderInput, Encoding, Floats
from gateway.engine.progress import PromptProgress
from gateway.errors import GenerationError

log = logging.getLogger(__name__)


class EmbeddingJob:
    """One request's texts, and all about them that changes. Cancelling its future ends it."""

    def __init__(
        self,
        embedder: Embedder,
        inputs: Sequence[EmbedderInput],
        progress: Sequence[PromptProgress],
        *,
        exact: bool = False,
    ) -> None:
        """With `exact`, a text's bits must not depend on the request's other texts either."""
        info = embedder.info
        self.embedder = embedder
        self.inputs = inputs
        self.progress = progress
        self.runs_singly = not info.supports_batching or (exact and not info.batch_invariant)
        self.vectors: list[Floats] = []
        self.future: Future[list[Floats]] = Future()

    @property
    def has_long_text(self) -> bool:
        return any(len(each.ids) > self.embedder.info.step_tokens for each in self.inputs)

    def add(self, vector: Floats) -> None:
        index = len(self.vectors)
        if not np.isfinite(vector).all():
            self.fail(FloatingPointError(f"its result for input {index} is not finite"))
            return
        self.progress[index].note_pass(0, len(self.inputs[index].ids))
        self.vectors.append(vector)
        if len(self.vectors) == len(self.inputs):
            with suppress(InvalidStateError):  # it has just been cancelled
                self.future.set_result(self.vectors)

    def fail(self, fault: Exception) -> None:
        log.error("A request failed", exc_info=fault)
        with suppress(InvalidStateError):
            self.future.set_exception(GenerationError(f"The model failed: {fault}"))


@dataclass(frozen=True)
class _Pass:
    owners: Sequence[EmbeddingJob]  # one for each text
    encoding: Encoding[Floats]


class EmbeddingQueue:
    def __init__(self) -> None:
        self.jobs: list[EmbeddingJob] = []  # the one that has waited longest comes first
        self._pass: _Pass | None = None

    def advance(self) -> bool:
        """Runs one layer. False if there is nothing to run."""
        self._drop_ended()
        if not self.jobs:
            return False
        running = self._pass or self._next_pass()
        self._pass = None
        try:
            next(running.encoding)
            self._pass = running
        except StopIteration as end:
            for job, vector in zip(running.owners, end.value, strict=True):
                job.add(vector)
        except Exception as fault:
            _recover(running.owners, fault)
        self._drop_ended()
        return True

    def _drop_ended(self) -> None:
        self.jobs = [job for job in self.jobs if not job.future.done()]
        if self._pass and all(job.future.done() for job in self._pass.owners):
            self._pass = None

    def _next_pass(self) -> _Pass:
        first = self.jobs[0]
        embedder = first.embedder
        sharers = [first]
        if embedder.info.batch_invariant and not first.runs_singly:
            sharers = [j for j in self.jobs if j.embedder is embedder and not j.runs_singly]
        texts = _pack(sharers, 0 if first.runs_singly else embedder.info.step_tokens)
        for job, index in texts:
            job.progress[index].has_begun = True
        owners = [job for job, _ in texts]
        served = set(owners)
        self.jobs.sort(key=served.__contains__)
        return _Pass(owners, embedder.embed([job.inputs[index] for job, index in texts]))


def _pack(jobs: Sequence[EmbeddingJob], room: int) -> list[tuple[EmbeddingJob, int]]:
    """The next texts of the jobs, by turns, up to `room` tokens. The first one always fits."""
    texts: list[tuple[EmbeddingJob, int]] = []
    turns = deque((job, len(job.vectors)) for job in jobs)
    while turns:
        job, index = turns.popleft()
        length = len(job.inputs[index].ids)
        if texts and length > room:
            continue
        texts.append((job, index))
        room -= length
        if index + 1 < len(job.inputs):
            turns.append((job, index + 1))
    return texts


def _recover(owners: Sequence[EmbeddingJob], fault: Exception) -> None:
    """Nothing says which text is at fault, or whether the size is. So each goes on alone."""
    if len(owners) == 1:
        owners[0].fail(fault)
        return
    log.warning("A pass of %d texts failed (%r); they go on one at a time", len(owners), fault)
    for job in owners:
        job.runs_singly = True
