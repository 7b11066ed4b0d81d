"""Seeded requests on the kernels: they batch, use drafts, and reuse any prefix."""

from dataclasses import replace

import pytest

from gateway.engine.job import Sampling
from tests.gateway.engine.test_drafts import FEW_TOKENS, counting, drafted
from tests.support.contract import load, random_tokens
from tests.support.engines import Run, alone, job, substance


@pytest.fixture(scope="module")
def backend(tiny):
    return load(tiny("qwen3"), on="triton")


def seeded(backend, prompt, max_tokens, sampling=None, seed=0):
    return job(backend, prompt, max_tokens, sampling or Sampling(), seed, exact=True, logprobs=2)


def test_eight_seeded_streams_take_one_pass(backend, monkeypatch):
    jobs = [seeded(backend, random_tokens(5 + seed, seed), 3, seed=seed) for seed in range(8)]
    want = substance(alone(jobs[5]))
    passes = counting(backend, monkeypatch)
    assert substance(Run().all(*jobs)[5]) == want
    assert list(map(len, passes)) == [8, 8, 8]


def test_drafts_change_no_bit(backend, monkeypatch):
    plain = seeded(backend, [*FEW_TOKENS] * 9, 16, Sampling(0.5, logit_bias=FEW_TOKENS))
    want = substance(alone(plain))
    passes = counting(backend, monkeypatch)
    assert substance(alone(replace(plain, drafts=True))) == want
    assert drafted(passes) > 0


def test_a_prefix_is_reused_up_to_any_token(backend):
    start = random_tokens(77)
    run = Run()
    run.all(seeded(backend, [*start, 1], 1))
    other = seeded(backend, [*start, 2, 3], 2)
    (reply,) = run.all(other)
    assert reply.cached_tokens == 77
    assert substance(reply) == substance(alone(other))
