"""What a request used, and what it lost. The choices of one prompt count that prompt once."""

from collections.abc import Sequence

from gateway.engine.job import Delta, Job


class Usage:
    def __init__(self, jobs: Sequence[Job]) -> None:
        self._jobs = jobs
        self.prompt = sum(len(job.prompt) for job in jobs if job.choice == 0)
        self.cached = 0
        self.generated = 0
        self._unknown_id = jobs[0].vocabulary.unknown_id
        self._lost = self._unknown_id is not None and any(
            self._unknown_id in j.prompt for j in jobs
        )

    def add(self, index: int, delta: Delta) -> None:
        self.generated += len(delta.tokens)
        self._lost |= any(token.choice.token == self._unknown_id for token in delta.tokens)
        if self._jobs[index].choice == 0:
            self.cached += delta.cached_tokens

    def warnings(self) -> dict[str, list[str]]:
        lost = (
            "A character of the prompt or the reply is not in the model's vocabulary, and is lost."
        )
        return {"warnings": [lost]} if self._lost else {}
