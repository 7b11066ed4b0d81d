"""Runs jobs through a scheduler, step by step, on the test's own thread."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from gateway.engine.drafts.costs import PassCosts, Prices
from gateway.engine.job import Job, Sampling
from gateway.engine.limits import EngineLimits
from gateway.engine.scheduler import Scheduler
from gateway.errors import GenerationError
from gateway.reply.constraints import OutputFormat
from tests.support.pools import check_counts
from tests.support.scripted import byte_vocabulary, scripted_model

ROOMY = EngineLimits(memory=2**32)
CHEAP_DRAFTS = Prices(check=0, draft_pass=0.02, draft_row=0)
BYTES = byte_vocabulary()


def job(backend, prompt, max_tokens=8, sampling=None, seed=0, **fields):
    prompt = list(prompt.encode()) if isinstance(prompt, str) else prompt
    sampling = sampling or Sampling(temperature=0)
    return Job(backend, BYTES, prompt, max_tokens, sampling, seed, **fields)


def grammar(kind, value):
    """A job's grammar, for the vocabulary of bytes."""
    return scripted_model().grammars.for_text(OutputFormat(kind, value, "format")).matcher


def joined(deltas):
    first, last = deltas[0], deltas[-1]
    text = "".join(delta.text for delta in deltas)
    tokens = [token for delta in deltas for token in delta.tokens]
    scores = first.prompt_scores
    return replace(
        last, text=text, tokens=tokens, cached_tokens=first.cached_tokens, prompt_scores=scores
    )


class FixedPrices(PassCosts):
    """No clock steers the drafts, so a run is the same each time."""

    def __init__(self, prices):
        super().__init__()
        self._prices = prices

    def prices(self, model, draft_model, streams, drafting):
        return self._prices


class Run:
    def __init__(self, limits=ROOMY, prices=CHEAP_DRAFTS):
        self.scheduler = Scheduler(limits)
        self.scheduler.pass_costs = FixedPrices(prices)
        self.events = defaultdict(list)

    @property
    def pool(self):
        return self.scheduler.memory.pool

    def add(self, job, request=None):
        generator = self.scheduler.generator_for(job, request or object())
        self.scheduler.generators.append(generator)
        return generator

    def step(self):
        for generator, event in self.scheduler.step():
            self.events[generator].append(event)
        check_counts(self.scheduler)

    def finish(self):
        for _ in range(5000):
            if self.scheduler.is_idle:
                return
            self.step()
        raise AssertionError("the scheduler makes no progress")

    def reply(self, generator):
        """The joined deltas, or the error that ended them."""
        events = self.events[generator]
        return events[-1] if isinstance(events[-1], GenerationError) else joined(events)

    def all(self, *jobs):
        generators = [self.add(job) for job in jobs]
        self.finish()
        return [self.reply(generator) for generator in generators]


def alone(job):
    return Run().all(job)[0]


def substance(reply):
    """All of a reply that must replay: everything but how much of it came from the cache."""
    return reply.text, list(reply.tokens), reply.finish, list(reply.prompt_scores)


def agrees(reply, solo, tolerance=1e-3):
    """For greedy replies whose rounding depends on the batch. They may part only at a near tie."""
    ours = [*reply.prompt_scores, *(token.sampled for token in reply.tokens)]
    theirs = [*solo.prompt_scores, *(token.sampled for token in solo.tokens)]
    for a, b in zip(ours, theirs, strict=False):
        best = (
            [logprob for _, logprob in a.alternatives],
            [logprob for _, logprob in b.alternatives],
        )
        if not np.allclose([a.logprob, *best[0]], [b.logprob, *best[1]], atol=tolerance, rtol=0):
            return False
        if a.token != b.token:
            return True
    return len(ours) == len(theirs)
