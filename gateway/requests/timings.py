"""Where a request's time went, in seconds. A stage that has not ended yet has taken none."""

import time


class Timings:
    def __init__(self) -> None:
        self.load = 0.0  # waiting for the model
        self.prompt = 0.0  # from reaching the engine to the first token, the queue included
        self.generation = 0.0  # from the first token to the latest
        self._arrived_at = time.perf_counter()
        self._submitted_at = self._arrived_at
        self._first_token_at: float | None = None

    @property
    def total(self) -> float:
        """From the request's arrival until now."""
        return time.perf_counter() - self._arrived_at

    def note_submitted(self) -> None:
        self._submitted_at = time.perf_counter()

    def note_tokens(self) -> None:
        now = time.perf_counter()
        if self._first_token_at is None:
            self._first_token_at = now
            self.prompt = now - self._submitted_at
        self.generation = now - self._first_token_at
