"""The one count of a request's tokens, which replies, metrics and the log line all report.

The choices of one prompt count that prompt once. Only numbers are kept: the log entry that holds
the count can outlive its request, and must not keep the model in memory.
"""

from collections.abc import Sequence
from typing import Protocol

from gateway.engine.job import Delta, Job


class UsageListener(Protocol):
    """Hears each addition to the count as it is made."""

    def prompt_processed(self, tokens: int, cached_tokens: int) -> None: ...

    def tokens_generated(self, job_index: int, tokens: int) -> None: ...


class Usage:
    def __init__(self, jobs: Sequence[Job], unknown_id: int | None) -> None:
        prompts = {index: job.prompt for index, job in enumerate(jobs) if job.choice_index == 0}
        self.prompt_tokens = sum(map(len, prompts.values()))
        self.processed_prompt_tokens = 0  # stays below `prompt_tokens` if the request ends early
        self.cached_tokens = 0
        self.generated_tokens = 0
        # The unknown token stands for a character that the vocabulary lacks.
        self.has_unknown_token = unknown_id is not None and any(
            unknown_id in prompt for prompt in prompts.values()
        )
        self.ended_before_min_tokens = False  # only a grammar can make a reply do that
        self._min_tokens = max((job.min_tokens for job in jobs), default=0)
        self._unprocessed_prompts = {index: len(prompt) for index, prompt in prompts.items()}
        self._unknown_id = unknown_id
        self._generated_by_job = [0] * len(jobs)
        self._reasoning_by_job: dict[int, int] = {}

    @property
    def total_tokens(self) -> int:
        return self.prompt_tokens + self.generated_tokens

    @property
    def reasoning_tokens(self) -> int:
        return sum(self._reasoning_by_job.values())

    def add(self, job_index: int, delta: Delta, listener: UsageListener) -> None:
        if job_index in self._unprocessed_prompts:
            prompt_tokens = self._unprocessed_prompts.pop(job_index)
            self.processed_prompt_tokens += prompt_tokens
            self.cached_tokens += delta.cached_tokens
            listener.prompt_processed(prompt_tokens, delta.cached_tokens)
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

    def count_as_reasoning(self, job_index: int) -> None:
        """Reasoning leads a reply, so it takes all that the job has generated so far."""
        self._reasoning_by_job[job_index] = self._generated_by_job[job_index]
