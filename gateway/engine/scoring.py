"""The logprobs of a prompt's own tokens, collected as it is fed."""

from backends.protocol import SampledToken, SamplingParams
from gateway.engine.job import Job


class PromptScores:
    def __init__(self, job: Job) -> None:
        self.sampled_tokens: list[SampledToken] = []  # for each token but the first
        self._prompt = job.prompt if job.scores_prompt else ()
        self._logprobs = job.logprobs

    @property
    def complete(self) -> bool:
        return len(self.sampled_tokens) + 1 >= len(self._prompt)

    def row_params(self, end: int) -> list[SamplingParams]:
        """For the rows before `end` that have no score yet. A row scores the token after it."""
        unscored = self._prompt[len(self.sampled_tokens) + 1 : end + 1]
        return [SamplingParams(forced=token, logprobs=self._logprobs) for token in unscored]
