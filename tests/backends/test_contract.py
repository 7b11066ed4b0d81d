"""What every backend promises the engine, on every family of model."""

import gc
import tracemalloc
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pytest

from gateway.engine.kv_cache_allocator import run_pass
from tests.support.checkpoints import FAMILIES, reference_logprobs, reference_model
from tests.support.contract import (
    Feed,
    cache_bytes,
    caches_of,
    fingerprint,
    full_logprobs,
    live_bytes,
    load,
    random_tokens,
    step_together,
    table,
)
from tests.support.hardware import BACKENDS

TOKENS = random_tokens(150)
OTHERS = [random_tokens(length, seed=length) for length in (3, 71, 140)]
FALLBACK_FAMILIES = {"gpt2", "olmo3", "mamba", "bart"}
RECURRENT = {"qwen3.5", "qwen3.5-moe", "lfm2", "lfm2-moe", "lfm3"}
CANNOT_REWIND = {"olmo3", "mamba", *RECURRENT}
TOLERANCE = 2e-4
SUBJECTS = [(on, family) for on in BACKENDS for family in FAMILIES]
if "triton" not in BACKENDS:
    INTERPRETED = ("llama3", "phi4mini", "gemma3", "t5", "qwen3.5-moe")
    SUBJECTS += [("triton", family) for family in INTERPRETED]
# Every run compares each subject with transformers, alone and in a batch. It tries the other
# promises on one family for each kind of cache, and in Triton's slow interpreter on one family.
KINDS_OF_CACHE = (
    "llama3", "phi4mini", "gemma4-moe", "t5", "qwen3.5-moe", "lfm3", "gpt-oss", *FALLBACK_FAMILIES
)  # fmt: skip


def in_full(on, family):
    if on not in BACKENDS:
        every_run = family == "llama3"
    else:
        every_run = on not in ("mlx", "torch") or family in KINDS_OF_CACHE
    return pytest.param((on, family), marks=() if every_run else pytest.mark.exhaustive)


@dataclass
class Subject:
    on: str
    family: str
    folder: object
    backend: object

    @cached_property
    def whole(self):
        """TOKENS, alone and in one pass."""
        return Feed(self.backend, TOKENS).run()

    @cached_property
    def others(self):
        """Each of OTHERS, alone and in one pass."""
        return [Feed(self.backend, tokens).run() for tokens in OTHERS]

    def assert_same(self, got, want):
        if self.backend.info.batch_invariant:
            np.testing.assert_array_equal(got, want)
        else:
            np.testing.assert_allclose(got, want, atol=TOLERANCE, rtol=0)


def load_subject(tiny, on, family):
    return Subject(on, family, tiny(family), load(tiny(family), on=on))


@pytest.fixture(scope="module", params=SUBJECTS, ids="-".join)
def any_subject(request, tiny):
    return load_subject(tiny, *request.param)


@pytest.fixture(scope="module", params=[in_full(*each) for each in SUBJECTS], ids="-".join)
def subject(request, tiny):
    return load_subject(tiny, *request.param)


def test_each_family_runs_where_it_should(any_subject):
    subject = any_subject
    engine = "torch" if subject.on == "cuda" else subject.on
    if subject.family in FALLBACK_FAMILIES:
        has_mlx_model = engine == "mlx" and subject.family in ("olmo3", "mamba")
        engine = "mlx-lm" if has_mlx_model else "transformers"
    assert subject.backend.info.backend.split()[0] == engine
    assert subject.backend.info.batch_invariant == (engine in ("cpu", "triton"))


def test_it_equals_transformers(any_subject):
    subject = any_subject
    feed = Feed(subject.backend, TOKENS)
    want = reference_logprobs(reference_model(subject.folder), feed.tokens, source=TOKENS)
    assert want.std() > 0.5, "the weights are too small to show a fault"
    np.testing.assert_allclose(feed.run(), want, atol=TOLERANCE, rtol=0)


def test_chunked_equals_whole(subject):
    chunked = Feed(subject.backend, TOKENS).run(1, 2, 60, 1, 1, 7, 55, 1, 1, 21)
    subject.assert_same(chunked, subject.whole)


def test_batched_equals_alone(any_subject):
    subject = any_subject
    feeds = [Feed(subject.backend, tokens) for tokens in (TOKENS, *OTHERS)]
    for counts in ((70, 1, 30, 5), (1, 1, 1, 1), (79, 1, 40, 134)):
        step_together(*zip(feeds, counts, strict=True))
    for feed, alone in zip(feeds, (subject.whole, *subject.others), strict=True):
        subject.assert_same(table(feed.choices), alone)


def test_order_is_irrelevant(subject):
    def run(sequences):
        feeds = [Feed(subject.backend, tokens) for tokens in sequences]
        step_together(*[(feed, 200) for feed in feeds])
        return [table(feed.choices) for feed in feeds]

    for forward, backward in zip(run(OTHERS), reversed(run(OTHERS[::-1])), strict=True):
        subject.assert_same(forward, backward)


def test_what_ran_before_is_irrelevant(subject):
    first = subject.whole
    Feed(subject.backend, random_tokens(400, seed=9)).run()
    np.testing.assert_array_equal(Feed(subject.backend, TOKENS).run(), first)


@pytest.mark.parametrize("length", [30, 64, 100])
def test_a_shared_start_equals_fresh_and_leaves_its_source_alone(subject, length):
    backend = subject.backend
    source, branch = Feed(backend, TOKENS), Feed(backend, TOKENS)
    branch.tokens = [*branch.tokens[:length], *OTHERS[2][: len(TOKENS) - length]]
    fresh = Feed(backend, TOKENS)
    fresh.tokens = branch.tokens
    source.run(100)
    branch.share(source, length)
    if length < 100 and subject.family in CANNOT_REWIND:
        with pytest.raises(ValueError, match="cannot move"):
            branch.run(20)
        return
    branch.run(20)
    subject.assert_same(source.run(50), subject.whole)
    subject.assert_same(branch.run(200), fresh.run()[length:])


def test_rewinding_a_source_leaves_its_sharer_alone(subject):
    backend = subject.backend
    source, branch = Feed(backend, TOKENS), Feed(backend, TOKENS)
    source.run(140)
    branch.share(source, 140)
    source.tokens, source.position = OTHERS[2], 10
    if subject.family in CANNOT_REWIND:
        with pytest.raises(ValueError, match="cannot move"):
            source.run(1)
    else:
        source.run(100)
    subject.assert_same(branch.run(10), subject.whole[140:])


def test_tentative_tokens_can_be_taken_back(subject):
    if subject.family in FALLBACK_FAMILIES & CANNOT_REWIND:
        assert caches_of(subject.backend).new_cache(subject.backend, TOKENS).max_tentative == 0
        return
    feed = Feed(subject.backend, TOKENS)
    feed.guess(1, 3, settled=0)
    feed.guess(59, 2, settled=57)
    feed.guess(1, 8, settled=61)  # a draft that is all wrong
    feed.guess(9, 0, settled=62)  # all right
    feed.guess(4, 5, settled=71)
    for _ in range(5):  # one at a time, as a draft model goes
        feed.guess(1, 0, settled=73)
    feed.guess(0, 2, settled=73)
    for _ in range(3):  # and as overlapped passes do
        feed.guess(1, 0, settled=feed.position)
    subject.assert_same(feed.run(12), subject.whole[:94])


def test_rows_that_are_not_sampled_change_nothing(subject):
    feeds = [Feed(subject.backend, tokens) for tokens in (OTHERS[1], TOKENS)]
    unsampled = replace(feeds[0].span(40), row_params=())
    last_two = replace(feeds[1].span(90), row_params=full_logprobs(subject.backend, 2))
    _, choices = run_pass(subject.backend, [unsampled, last_two])
    subject.assert_same(table(choices), subject.whole[88:90])
    feeds[0].position = 40
    subject.assert_same(feeds[0].run(31), subject.others[1][40:])


def test_only_the_caches_that_cannot_rewind_say_so(subject):
    rewinds = all(getattr(kind, "rewinds", True) for kind in subject.backend.cache_kinds)
    assert rewinds == (subject.family not in CANNOT_REWIND)


def test_giving_back_passed_pages_changes_nothing(subject):
    feed = Feed(subject.backend, TOKENS)
    for count in (70, 13, 1, 1, 49, 1, 15):
        feed.run(count)
        feed.cache.release_outside_window(feed.position)
    subject.assert_same(table(feed.choices), subject.whole)


def test_weights_and_buffers_are_unchanged(subject):
    before = fingerprint(subject.backend)
    assert len(str(before)) > 2000, "the fingerprint does not reach the weights"
    Feed(subject.backend, random_tokens(500)).run(300, 1, 199)
    assert fingerprint(subject.backend) == before


def test_a_released_cache_frees_its_memory_and_took_no_more_than_was_counted(subject):
    caches_of.cache_clear()
    gc.disable()  # it must not wait for the cycle collector
    gc.freeze()  # only new objects count, and it takes seconds to look through the old ones
    budgeted = cache_bytes(subject.backend, len(TOKENS))
    pool = caches_of(subject.backend).pool
    pool.budget = pool.capacity = budgeted
    tracemalloc.start()
    try:
        idle = live_bytes()
        feed = Feed(subject.backend, TOKENS)
        feed.run(149, 1)
        held = live_bytes() - idle
        del feed
        pool.release_idle_memory()
        left = live_bytes() - idle
    finally:
        tracemalloc.stop()
        gc.unfreeze()
        gc.enable()
        caches_of.cache_clear()
    assert 0 < held < 1.1 * budgeted + 8192
    assert left < held / 10
