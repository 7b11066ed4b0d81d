"""The logprobs of a prompt's own tokens, collected as it is fed."""

from backends.protocol import Choice, Pick
from gateway.engine.job import Job


class PromptScores:
    def __init__(self, job: Job) -> None:
        self.choices: list[Choice] = []  # for each token but the first
        self._prompt = job.prompt if job.scores_prompt else ()
        self._logprobs = job.logprobs

    @property
    def complete(self) -> bool:
        return len(self.choices) + 1 >= len(self._prompt)

    def picks(self, end: int) -> list[Pick]:
        """For the rows before `end` that have no score yet. A row scores the token after it."""
        unscored = self._prompt[len(self.choices) + 1 : end + 1]
        return [Pick(forced=token, logprobs=self._logprobs) for token in unscored]
