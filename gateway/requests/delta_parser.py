"""What each kind of input must provide to turn the engine's deltas into events."""

from collections.abc import Sequence
from typing import Protocol

from backends.protocol import SampledToken
from gateway.engine.job import Delta, Job
from gateway.requests.events import Event, TokenLogprob
from gateway.requests.usage import Usage


class DeltaParser(Protocol):
    """It holds the state of one request's replies, so it reads one stream only."""

    is_slow: bool = False  # then a reply's last delta, and the end, are parsed off the event loop

    def parse(self, job_index: int, delta: Delta, usage: Usage) -> Event:
        """`usage` has counted the delta; only a parser can tell it which tokens were reasoning."""

    def new_jobs(self) -> Sequence[Job]:
        """Those that the replies so far have called for. Their indexes follow the others'."""
        return ()

    def final_events(self) -> Sequence[Event]:
        """What follows when all jobs have finished."""


def token_logprob(sampled: SampledToken, offset: int) -> TokenLogprob:
    return TokenLogprob(sampled.token, sampled.logprob, sampled.alternatives, offset)
