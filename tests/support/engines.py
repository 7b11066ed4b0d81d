"""Runs jobs through a scheduler, step by step, on the test's own thread."""

from collections import defaultdict

from gateway.engine.job import Job, Sampling, joined
from gateway.engine.scheduler import Budget, Scheduler
from gateway.errors import GenerationError
from tests.support.scripted import byte_vocabulary

ROOMY = Budget(memory=2**32, prefix_memory=2**30)
BYTES = byte_vocabulary()


def job(backend, prompt, max_tokens=8, sampling=None, seed=0, **fields):
    prompt = list(prompt.encode()) if isinstance(prompt, str) else prompt
    sampling = sampling or Sampling(temperature=0)
    return Job(backend, BYTES, prompt, max_tokens, sampling, seed, **fields)


class Run:
    def __init__(self, budget=ROOMY):
        self.scheduler = Scheduler(budget)
        self.events = defaultdict(list)

    def add(self, job):
        generator = self.scheduler.generator_for(job)
        self.scheduler.generators.append(generator)
        return generator

    def step(self):
        for generator, event in self.scheduler.step():
            self.events[generator].append(event)

    def finish(self):
        for _ in range(5000):
            if not self.scheduler.generators:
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
