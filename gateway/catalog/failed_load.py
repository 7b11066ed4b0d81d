"""A load that failed after other models had made room. They are not asked to again soon."""

import time
from dataclasses import dataclass

from backends.checkpoint.checkpoint import Checkpoint
from backends.protocol import LoadError

RETRY_SECONDS = 300


@dataclass(frozen=True)
class FailedLoad:
    identity: str | None  # of the weights and the config
    message: str
    at: float

    @classmethod
    def of(cls, checkpoint: Checkpoint, message: str) -> "FailedLoad":
        return cls(_identity(checkpoint), message, time.monotonic())

    def raise_if_it_would_recur(self, checkpoint: Checkpoint) -> None:
        if time.monotonic() - self.at < RETRY_SECONDS and _identity(checkpoint) == self.identity:
            raise LoadError(self.message)


def _identity(checkpoint: Checkpoint) -> str | None:
    try:
        return checkpoint.identity
    except OSError:  # a file has gone since it was opened
        return None
