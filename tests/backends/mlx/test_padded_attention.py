"""Streams that decode together on the stock ops."""

import numpy as np
import pytest

from tests.support.contract import Feed, load, random_tokens, step_together, table

mx = pytest.importorskip("mlx.core")

SEQUENCES = [random_tokens(length, seed=length) for length in (140, 5, 70)]


@pytest.fixture(autouse=True)
def without_kernels(monkeypatch):
    monkeypatch.setattr("backends.mlx.kernels.trust.trusted_kernels", lambda *_: None)


def all_but_the_last(backend):
    feeds = [Feed(backend, tokens) for tokens in SEQUENCES]
    for feed in feeds:
        feed.run(len(feed.tokens) - 1)
    return feeds


def assert_last_step_equals_alone(feeds):
    step_together(*((feed, 1) for feed in feeds))
    for feed in feeds:
        alone = Feed(feed.backend, feed.cache.prompt).run()
        np.testing.assert_allclose(table(feed.choices), alone, atol=2e-4, rtol=0)


@pytest.mark.parametrize("max_keys", [300, 32768])
@pytest.mark.parametrize("family", ["llama", "gemma3", "phi4mini", "t5", "gpt-oss", "gemma4"])
def test_streams_of_any_lengths_equal_alone(tiny, monkeypatch, family, max_keys):
    monkeypatch.setattr("backends.mlx.attention.MAX_PADDED_KEYS", max_keys)
    assert_last_step_equals_alone(all_but_the_last(load(tiny(family), on="mlx")))


def test_what_another_request_left_in_a_page_is_not_read(tiny):
    backend = load(tiny("llama"), on="mlx")
    earlier = Feed(backend, random_tokens(500))
    earlier.run()
    arena = earlier.cache.tables[0].store
    earlier.cache.release()
    arena.layers = [[held + mx.nan for held in pair] for pair in arena.layers]
    assert_last_step_equals_alone(all_but_the_last(backend))


def test_an_arena_that_has_failed_to_grow_is_still_read_right(tiny, monkeypatch):
    from backends.mlx import arena as module

    feeds = all_but_the_last(load(tiny("llama"), on="mlx"))
    arena = feeds[0].cache.tables[0].store
    resized = module._resized

    def only_the_first_layer(held, positions):
        if not any(held is first for first in arena.layers[0]):
            raise MemoryError
        return resized(held, positions)

    with monkeypatch.context() as patch:
        patch.setattr(module, "_resized", only_the_first_layer)
        with pytest.raises(MemoryError):
            arena.grow(2**30)
    assert arena.layers[0][0].shape != arena.layers[1][0].shape
    assert_last_step_equals_alone(feeds)


def test_a_shared_step_does_not_copy_the_arena(tiny):
    feeds = all_but_the_last(load(tiny("llama"), on="mlx"))
    arena = feeds[0].cache.tables[0].store
    while arena.capacity < 1000:
        arena.grow(2**30)
    mx.synchronize()
    mx.reset_peak_memory()
    before = mx.get_active_memory()
    step_together(*((feed, 1) for feed in feeds))
    assert mx.get_peak_memory() - before < arena.layers[0][0].nbytes / 2
