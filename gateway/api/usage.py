"""Token counts for a request. The choices of one prompt count that prompt once."""

from collections.abc import Sequence

from gateway.engine.job import Delta, Job


class Usage:
    def __init__(self, jobs: Sequence[Job]) -> None:
        self._jobs = jobs
        self.prompt = sum(len(job.prompt) for job in jobs if job.choice == 0)
        self.cached = 0
        self.generated = 0

    def add(self, index: int, delta: Delta) -> None:
        self.generated += len(delta.tokens)
        if self._jobs[index].choice == 0:
            self.cached += delta.cached_tokens
