import shutil
from dataclasses import replace

import numpy as np
import pytest

from backends.protocol import SamplingParams, Span
from gateway.engine import overlap
from gateway.engine.job import Sampling
from tests.support.checkpoints import decoder, save_checkpoint
from tests.support.contract import Feed, load, random_tokens
from tests.support.engines import Run, alone, job, substance

mx = pytest.importorskip("mlx.core")
mlx_lm = pytest.importorskip("mlx_lm.utils")

TOKENS = random_tokens(40)


@pytest.fixture
def backend(tiny, monkeypatch):
    """It notes the position of each pass as it begins, and each wait for a result."""
    from backends.mlx.sampler import Results

    backend = load(tiny("llama"), on="mlx")
    backend.log, begin, rows = [], backend.submit, Results.rows.func
    backend.submit = lambda spans: backend.log.append(spans[0].position) or begin(spans)
    monkeypatch.setattr(Results.rows, "func", lambda r: backend.log.append("wait") or rows(r))
    return backend


def test_the_next_step_begins_before_this_one_is_read_and_is_not_run_twice(backend):
    Run().all(*(job(backend, "abcde", 3, seed=seed) for seed in range(8)))
    assert backend.log == [0, 5, "wait", 6, "wait", "wait"]


def test_with_a_penalty_no_step_is_begun_early(backend):
    alone(job(backend, "abcde", 3, Sampling(repetition_penalty=1.2)))
    assert backend.log == [0, "wait", 5, "wait", 6, "wait"]


def test_beginning_early_changes_no_bit(backend, monkeypatch):
    asked = job(backend, "abcde", 20, Sampling(), logprobs=2)
    early = alone(asked)
    monkeypatch.setattr(backend, "info", replace(backend.info, supports_overlap=False))
    assert substance(early) == substance(alone(asked))


def test_a_step_begun_in_vain_is_dropped(backend):
    row_params, answers = [SamplingParams(logprobs=3)], []
    for overlaps in (True, False):
        feed, own = Feed(backend, TOKENS), [overlap.OverlappedPass()]
        first = [Span(feed.cache, 0, TOKENS, row_params)]
        feed.cache.reserve(0, len(TOKENS) + 1)
        pending_pass = overlap.submit(backend, first, own)
        if overlaps:
            overlap.begin_next(backend, first, pending_pass, row_params, own)
        other = Span(feed.cache, len(TOKENS), [pending_pass.wait()[0][0].token + 1], row_params)
        answers.append(overlap.submit(backend, [other], own).wait())
    assert answers[0] == answers[1]


def test_a_graph_that_fails_to_evaluate_costs_the_cache_and_no_request(tiny, monkeypatch):
    backend, run = load(tiny("llama"), on="mlx"), Run()
    asked = [job(backend, random_tokens(100, seed), 6, logprobs=0, exact=True) for seed in (1, 2)]
    want, calls, async_eval = [substance(alone(each)) for each in asked], [], mx.async_eval

    def fail_once(*arrays):
        calls.append(None)
        if len(calls) == 6:
            raise RuntimeError("[metal::malloc] Resource limit exceeded")
        async_eval(*arrays)

    monkeypatch.setattr(mx, "async_eval", fail_once)
    assert list(map(substance, run.all(*asked))) == want
    assert len(calls) > 6


@pytest.mark.parametrize("bits", [4, 6, 8])
def test_a_checkpoint_that_mlx_lm_quantised_gives_mlx_lms_logits(tmp_path, bits):
    settings = decoder("qwen3", hidden_size=128, intermediate_size=192, head_dim=32, rope_theta=1e4)
    source = save_checkpoint(tmp_path / "source", settings)
    model, config = mlx_lm.load_model(source, model_config={"rope_theta": 1e4})
    mixed = lambda path, *_: {"bits": 8, "group_size": 32} if "v_proj" in path else True  # noqa: E731
    model, config = mlx_lm.quantize_model(model, config, 64, bits, quant_predicate=mixed)
    folder = shutil.copytree(source, tmp_path / "packed", ignore=shutil.ignore_patterns("model*"))
    mlx_lm.save_model(folder, model)
    mlx_lm.save_config(config, folder / "config.json")

    logits = mlx_lm.load_model(folder)[0](mx.array([TOKENS]))[0]
    backend = load(folder, on="mlx")
    assert backend.info.backend.startswith("mlx (")
    want = np.array(logits - mx.logsumexp(logits, 1, keepdims=True))
    np.testing.assert_allclose(Feed(backend, TOKENS).run(), want, atol=2e-4)
    on_torch = Feed(load(folder, on="torch"), TOKENS).run()
    assert np.abs(on_torch - want).mean() < want.std() / 30  # its wider codes are rounded to Q8_0
