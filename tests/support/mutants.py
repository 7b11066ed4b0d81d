"""Faults that several checks must each be able to see."""

from backends.models.runner import Runner
from backends.protocol import PendingPass


def answer_every_span_as_the_first(monkeypatch):
    """A leak between the rows of a batch. A request that runs alone never meets it."""
    submit = Runner.submit

    def leaky(runner, spans):
        pending = submit(runner, spans).pending
        first = next((answers[-1] for answers in pending if answers), None)
        return PendingPass([[*answers[:-1], first] if answers else [] for answers in pending])

    monkeypatch.setattr(Runner, "submit", leaky)
