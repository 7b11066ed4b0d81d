"""Seeded requests on the kernels, through the engine."""

from dataclasses import replace

import pytest

from gateway.engine.job import Sampling
from tests.gateway.engine.test_drafts import FEW_TOKENS, counting, drafted
from tests.gateway.engine.test_replay import repetitive_job, run_mixes
from tests.support.checkpoints import PHI_SWITCH
from tests.support.contract import load, random_tokens
from tests.support.engines import Run, alone, job, substance

pytest.importorskip("mlx.core")


def seeded_jobs(backend, tokens):
    return [
        job(
            backend, random_tokens(5 + seed, seed), tokens, Sampling(), seed, exact=True, logprobs=2
        )
        for seed in range(8)
    ]


def decode_passes(backend, monkeypatch):
    """The streams in each pass of one step, once eight seeded streams decode."""
    run = Run()
    for each in seeded_jobs(backend, 30):
        run.add(each)
    for _ in range(4):
        run.step()
    passes = counting(backend, monkeypatch)
    run.step()
    return list(map(len, passes))


def test_eight_seeded_streams_take_one_pass_on_the_kernels(tiny, on_kernels, monkeypatch):
    assert decode_passes(load(tiny("llama"), on="mlx"), monkeypatch) == [8]


def test_on_the_stock_ops_each_takes_its_own(tiny, monkeypatch):
    monkeypatch.setattr("backends.mlx.kernels.trust.trusted_kernels", lambda *_: None)
    assert decode_passes(load(tiny("llama"), on="mlx"), monkeypatch) == [1] * 8


def test_unseeded_streams_keep_the_stock_products_beside_seeded_ones(tiny, on_kernels, monkeypatch):
    backend = load(tiny("llama"), on="mlx")
    seeded = seeded_jobs(backend, 6)[:3]
    want = [substance(alone(each)) for each in seeded]
    passes = counting(backend, monkeypatch)
    replies = Run().all(*seeded, *(replace(each, exact=False) for each in seeded))
    assert list(map(substance, replies[:3])) == want
    assert {tuple(span.invariant for span in spans) for spans in passes[-2:]} == {
        (False,) * 3,
        (True,) * 3,
    }


def test_a_preempted_reply_is_fed_again_in_chunks_and_goes_on_the_same(
    tiny, on_kernels, monkeypatch
):
    backend = load(tiny("llama"), on="mlx")
    asked = job(backend, random_tokens(10), 80, Sampling(), exact=True, logprobs=2)
    want = substance(alone(asked))
    run = Run()
    generator = run.add(asked)
    for _ in range(70):
        run.step()
    generator.release_cache()
    passes = counting(backend, monkeypatch)
    run.finish()
    assert substance(run.reply(generator)) == want
    chunks = [(len(span.tokens), span.invariant) for (span,) in passes[:3]]
    assert chunks == [(10, False), (64, True), (6, True)]


@pytest.mark.parametrize("family", ["llama", "phi4mini", "gemma3"])
def test_a_seeded_reply_uses_drafts_and_they_change_no_bit(tiny, on_kernels, monkeypatch, family):
    backend = load(tiny(family), on="mlx")
    sampling = Sampling(0.5, logit_bias=FEW_TOKENS)
    plain = job(backend, random_tokens(PHI_SWITCH - 30), 60, sampling, exact=True, logprobs=2)
    want = substance(alone(plain))
    passes = counting(backend, monkeypatch)
    assert substance(alone(replace(plain, drafts=True))) == want
    assert drafted(passes) > 0


@pytest.mark.parametrize(
    "family",
    [
        "qwen2",
        "t5",
        *(pytest.param(each, marks=pytest.mark.exhaustive) for each in ("gemma3", "phi4mini")),
    ],
)
def test_seeded_replies_replay_in_a_random_mix(tiny, on_kernels, caplog, family):
    seen = run_mixes(tiny(family), 3, "mlx")
    assert seen["differing"] == 0
    assert seen["shared passes"] > 0
    assert "failed" not in caplog.text


def test_experts_and_recurrent_layers_replay_with_drafts_that_miss(tiny, on_kernels, caplog):
    seen = run_mixes(tiny("qwen3.5-moe"), 1, "mlx", repetitive_job)
    assert seen["differing"] == 0
    assert seen["shared passes"] > 0
    assert seen["missed drafts"] > 0
    assert "failed" not in caplog.text


def test_the_mixes_expose_kernels_that_round_by_the_batch(tiny, kernels_with, monkeypatch):
    kernels = kernels_with("int RUN = 4", "int RUN = ROWS")
    monkeypatch.setattr("backends.mlx.kernels.trust.trusted_kernels", lambda *_: kernels)
    assert run_mixes(tiny("qwen2"), 2, "mlx")["differing"] > 0
