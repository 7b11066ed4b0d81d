"""The one count of a request's tokens, which replies, metrics and the log line all report.

The choices of one prompt count that prompt once. Only numbers are kept: the log entry that holds
the count can outlive its request, and must not keep the model in memory.
"""

from collections.abc import Sequence
from typing import Protocol

from gateway.engine.job import Delta, Job
from gateway.engine.progress import PromptProgress


class UsageListener(Protocol):
    """Hears each addition to the count as it is made."""

    def prompt_read(self, tokens: int, cached_tokens: int) -> None:
        """Once for each prompt, with as much of it as was read."""

    def first_token(self) -> None:
        """Once for each prompt."""

    def tokens_generated(self, job_index: int, tokens: int) -> None: ...


class Usage:
    def __init__(self, jobs: Sequence[Job], unknown_id: int | None) -> None:
        prompts = {index: job.prompt for index, job in enumerate(jobs) if job.choice_index == 0}
        self.prompt_tokens = sum(map(len, prompts.values()))
        self.cached_tokens = 0
        self.generated_tokens = 0
        # By job, for the engine to fill in. A prompt leaves it when it has been counted.
        self.prompt_progress = {index: PromptProgress(len(ids)) for index, ids in prompts.items()}
        # The unknown token stands for a character that the vocabulary lacks.
        self.has_unknown_token = unknown_id is not None and any(
            unknown_id in prompt for prompt in prompts.values()
        )
        self.ended_before_min_tokens = False  # only a grammar can make a reply do that
        self._min_tokens = max((job.min_tokens for job in jobs), default=0)
        self._counted_prompt_tokens = 0
        self._has_counted_a_read = False
        self._unknown_id = unknown_id
        self._generated_by_job = [0] * len(jobs)
        self._reasoning_by_job: dict[int, int] = {}

    @classmethod
    def of_embeddings(cls, lengths: Sequence[int]) -> "Usage":
        usage = cls(jobs=(), unknown_id=None)
        usage.prompt_tokens = sum(lengths)
        usage.prompt_progress = dict(enumerate(map(PromptProgress, lengths)))
        return usage

    @property
    def total_tokens(self) -> int:
        return self.prompt_tokens + self.generated_tokens

    @property
    def reasoning_tokens(self) -> int:
        return sum(self._reasoning_by_job.values())

    @property
    def read_tokens(self) -> int:
        """It stays below `prompt_tokens` if the request ends early."""
        uncounted = sum(progress.read_tokens for progress in self.prompt_progress.values())
        return self._counted_prompt_tokens + uncounted

    @property
    def has_begun_reading(self) -> bool:
        uncounted = self.prompt_progress.values()
        return self._has_counted_a_read or any(progress.has_begun for progress in uncounted)

    def add_job(self, job: Job) -> int:
        """Counts the prompt of a job that was not in the plan, and returns the job's index."""
        index = len(self._generated_by_job)
        self._generated_by_job.append(0)
        self.prompt_tokens += len(job.prompt)
        self.prompt_progress[index] = PromptProgress(len(job.prompt))
        return index

    def add(self, job_index: int, delta: Delta, listener: UsageListener) -> None:
        if progress := self.prompt_progress.pop(job_index, None):
            self._count_read(progress.length, delta.cached_tokens, listener)
            listener.first_token()
        count = len(delta.tokens)
        self._generated_by_job[job_index] += count
        self.generated_tokens += count
        listener.tokens_generated(job_index, count)
        if delta.finish == "stop" and self._generated_by_job[job_index] <= self._min_tokens:
            self.ended_before_min_tokens = True
        if self._unknown_id is not None:
            for token in delta.tokens:
                if token.sampled.token == self._unknown_id:
                    self.has_unknown_token = True

    def count_remaining_prompts(self, listener: UsageListener) -> None:
        """At the request's end: what was read of the prompts that gave no token."""
        for progress in self.prompt_progress.values():
            if progress.has_begun:
                self._count_read(progress.read_tokens, progress.cached_tokens, listener)
        self.prompt_progress = {}

    def count_as_reasoning(self, job_index: int) -> None:
        """Reasoning leads a reply, so it takes all that the job has generated so far."""
        self._reasoning_by_job[job_index] = self._generated_by_job[job_index]

    def _count_read(self, tokens: int, cached_tokens: int, listener: UsageListener) -> None:
        self._has_counted_a_read = True
        self._counted_prompt_tokens += tokens
        self.cached_tokens += cached_tokens
        listener.prompt_read(tokens, cached_tokens)
