"""Recurrent states, and the recurrent ops on the stock ops."""

from dataclasses import replace

import numpy as np
import pytest

from backends.models.random_llama import reserved_caches
from backends.protocol import Span
from gateway.engine.kv_cache_allocator import run_pass
from tests.support.checkpoints import reference_logprobs, reference_model
from tests.support.contract import Feed, load, random_tokens, step_together, table

mx = pytest.importorskip("mlx.core")
mlx_counts = pytest.importorskip("bench.mlx_counts")
recurrent_checks = pytest.importorskip("backends.mlx.kernels.recurrent_checks")

TOKENS = random_tokens(30)


@pytest.fixture
def backend(tiny, monkeypatch):
    monkeypatch.setattr("backends.mlx.kernels.trust.trusted_kernels", lambda *_: None)
    return load(tiny("qwen3.5"), on="mlx")


def started_together(backend, count):
    feeds = [Feed(backend, random_tokens(30, seed)) for seed in range(count)]
    step_together(*((feed, 3) for feed in feeds))
    return feeds


def active_bytes():
    mx.synchronize()
    mx.clear_cache()  # a buffer from the pool may be larger than was asked for
    return mx.get_active_memory()


@pytest.mark.parametrize("tiled", [False, True])
def test_the_stock_delta_rule_is_right_with_drafts_in_shared_passes(tiled):
    assert recurrent_checks.check_delta_rule(None, "float32", tiled=tiled).accurate


def test_streams_that_join_leave_and_change_places_equal_alone(backend):
    feeds = started_together(backend, 5)
    for members in ([4, 0, 2], [1], [3, 2, 1, 0], [0, 1, 2, 3, 4], [0, 1, 2, 3, 4], [1, 4]):
        # Some are overlapped and some are not, so they replay different numbers of rows.
        spans = [replace(feeds[i].span(1), tentative=(i + len(members)) % 2) for i in members]
        for index, choices in zip(members, run_pass(backend, spans), strict=True):
            feeds[index].choices += choices
            feeds[index].position += 1
    feeds.pop(1).cache.release()
    for feed in feeds:
        alone = Feed(backend, feed.tokens).run()
        np.testing.assert_allclose(feed.run(30), alone, atol=2e-4, rtol=0)


def test_a_lone_streams_bits_do_not_depend_on_which_passes_were_overlapped(backend):
    def run(overlapped):
        feed = Feed(backend, TOKENS)
        feed.run(10)
        for is_overlapped in overlapped:
            feed.guess(1, 0, settled=feed.position + 1 - is_overlapped)
        return table(feed.choices)

    np.testing.assert_array_equal(run([1, 1, 0, 0, 1, 0, 1, 1]), run([0] * 8))


def test_a_prompt_of_one_repeated_token_stays_accurate(backend, tiny):
    """Its keys are all alike, which is the worst case for the triangular inverse."""
    tokens = [7] * 130
    want = reference_logprobs(reference_model(tiny("qwen3.5")), tokens)
    np.testing.assert_allclose(Feed(backend, tokens).run(), want, atol=2e-4, rtol=0)


def test_a_prompt_takes_launches_for_each_chunk_and_not_for_each_token(backend):
    def launches(length):
        (cache,) = reserved_caches(backend, [length])
        span = Span(cache, 0, random_tokens(length))
        return mlx_counts.launches(mlx_counts.pass_graph(backend, [span]))

    assert 0 < launches(512) - launches(128) <= 10 * (512 - 128) // 64


def test_a_pass_that_samples_nothing_still_evaluates_the_states(tiny):
    backend = load(tiny("lfm2-moe"), on="mlx")  # no keys or values depend on its last layer
    feed = Feed(backend, TOKENS)
    run_pass(backend, [replace(feed.span(20), row_params=())])
    states = feed.cache.tables[1]
    mx.synchronize()
    (history,) = states.store.batch([states.pages[0].id]).arrays
    assert mlx_counts.ops_of(history) == []


def test_a_freed_state_counts_as_spare_until_a_new_one_takes_its_memory(backend):
    feeds = started_together(backend, 4)
    store = feeds[0].cache.tables[0].store
    state_bytes = feeds[0].cache.tables[0].kind.fixed_bytes
    before = active_bytes()
    for feed in feeds[1:]:
        feed.cache.release()
    assert store.spare_bytes == 3 * state_bytes
    store.free(store.allocate())
    assert store.spare_bytes == 0
    assert before - active_bytes() > 2.5 * state_bytes


def test_a_state_that_sits_a_pass_out_does_not_keep_the_others_old_ones(backend):
    feeds = started_together(backend, 4)
    store = feeds[0].cache.tables[0].store
    state_bytes = feeds[0].cache.tables[0].kind.fixed_bytes
    before = active_bytes()
    step_together(*((feed, 1) for feed in feeds[1:]))
    assert store.spare_bytes == 0
    assert active_bytes() - before < state_bytes
