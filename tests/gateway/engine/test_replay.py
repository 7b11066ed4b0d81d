"""Whatever goes on around a request, its reply is the one that it gets alone."""

import random
from dataclasses import replace

import pytest

from gateway.engine import picks
from gateway.engine.generator import Generator
from gateway.engine.job import Sampling
from gateway.engine.scheduler import Budget
from tests.support.contract import load
from tests.support.engines import Run, alone, job, substance
from tests.support.hardware import BACKENDS


def random_job(rng, backend, stems):
    stem = rng.choice(stems)
    prompt = stem[: rng.randint(1, len(stem))] + rng.choices(range(1, 256), k=rng.randint(0, 9))
    sampling = Sampling(
        temperature=rng.choice([0, 0.8, 1.5]),
        top_p=rng.choice([1, 0.9]),
        top_k=rng.choice([0, 30]),
        repetition_penalty=rng.choice([1, 1.3]),
        frequency_penalty=rng.choice([0, 0.5]),
    )
    scored = rng.random() < 0.15 and not backend.info.encoder_decoder
    return job(
        backend,
        prompt,
        rng.randint(1, 25),
        sampling,
        seed=rng.randrange(3),
        exact=True,
        logprobs=2,
        scores_prompt=scored,
        drafts=not backend.info.encoder_decoder,
    )


def run_a_mix(folder, seed, on="cpu"):
    """Returns how many replies differ from their solo run, and how many tokens were cached."""
    rng = random.Random(seed)
    threads = rng.randint(1, 4)
    backend = load(folder, threads, on)
    one_long_request = backend.cache_bytes(256, 256)
    run = Run(
        Budget(
            memory=one_long_request * rng.choice([2, 50]),
            prefix_memory=one_long_request * rng.choice([2, 20]),
            step_tokens=rng.choice([7, 33, 256]),
            tokens_beside_streams=rng.choice([3, 16, 64]),
            open_generators=rng.choice([3, 64]),
        )
    )
    stems = [rng.choices(range(1, 256), k=length) for length in (20, 200)]
    generators = []
    for _ in range(14):
        generators.append(run.add(random_job(rng, backend, stems)))
        for _ in range(rng.choice([0, 0, 1, 6])):
            run.step()
        if rng.random() < 0.2:
            rng.choice(generators).cancelled = True
    run.finish()

    # Only our own kernels promise the same bits for every thread count.
    fresh = load(folder, 1 if backend.info.batch_invariant else threads, on)
    kept = [generator for generator in generators if not generator.cancelled]
    assert len(kept) > 5
    replies = [run.reply(generator) for generator in kept]
    solos = [alone(replace(generator.job, backend=fresh, drafts=False)) for generator in kept]
    differing = sum(substance(a) != substance(b) for a, b in zip(replies, solos, strict=True))
    return differing, sum(reply.cached_tokens for reply in replies)


@pytest.mark.parametrize(
    ("family", "mixes"),
    [
        ("llama", 20),
        ("qwen2", 10),
        ("phi4mini", 10),
        ("madlad", 5),
        ("bart", 2),
        ("gpt2", 4),
        ("gemma3", 4),
        ("mamba", 2),
    ],
)
def test_each_reply_in_a_random_mix_equals_its_solo_run(tiny, family, mixes):
    differing, cached = zip(*(run_a_mix(tiny(family), seed) for seed in range(mixes)), strict=True)
    assert differing == (0,) * mixes
    assert sum(cached) > 0 or family in ("madlad", "bart"), "no mix met the prefix cache"


@pytest.mark.parametrize("family", ["qwen2", "phi4mini", "t5", "gemma3", "mamba"])
@pytest.mark.parametrize("on", [on for on in BACKENDS if on != "cpu"])
def test_seeded_replies_replay_on_backends_that_are_not_batch_invariant(tiny, on, family):
    assert [run_a_mix(tiny(family), seed, on)[0] for seed in (0, 1)] == [0, 0]


def share_the_cache(monkeypatch):
    """A fork hands out its source's very pages."""
    monkeypatch.setattr("backends.cpu.pages.Page.copy", lambda page: page)


def share_the_counter(monkeypatch):
    """RopeTable positions come from a counter on the model."""
    from backends.ops.rope import RopeTable

    turns, counters = RopeTable.turns, {}

    def counted(rotary, position, count):
        start = counters.get(rotary, 0) if position else 0
        counters[rotary] = start + count
        return turns(rotary, start, count)

    monkeypatch.setattr(RopeTable, "turns", counted)


def share_the_random_generator(monkeypatch):
    """One generator for all, seeded anew by each request that opens."""
    shared, opened = random.Random(), Generator.open

    def open_and_seed(generator):
        shared.seed(generator.job.seed)
        opened(generator)

    monkeypatch.setattr(Generator, "open", open_and_seed)
    monkeypatch.setattr(picks, "draw", lambda *_: shared.random())


@pytest.mark.parametrize("leak", [share_the_cache, share_the_counter, share_the_random_generator])
def test_the_mixes_expose_shared_state(tiny, monkeypatch, leak):
    leak(monkeypatch)
    assert any(run_a_mix(tiny("llama"), seed)[0] for seed in range(5))
