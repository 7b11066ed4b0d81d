"""Embeddings go through the scheduler, many texts a pass, beside the streams."""

import pytest

from backends.protocol import EmbedderInput
from gateway.engine import time_share
from gateway.engine.embedding_queue import EmbeddingJob
from gateway.engine.progress import PromptProgress
from gateway.engine.time_share import TimeShare
from tests.support.encoders import LAYERS, SumEmbedder, run_one_layer_a_step
from tests.support.engines import Run, job
from tests.support.scripted import ScriptedBackend


@pytest.fixture
def run(monkeypatch):
    run_one_layer_a_step(monkeypatch)
    return Run()


def add(run, embedder, texts, **options):
    progress = [PromptProgress(len(text)) for text in texts]
    added = EmbeddingJob(embedder, [EmbedderInput(text) for text in texts], progress, **options)
    run.scheduler.encoders.add(added)
    return added


def sums(added):
    return [vector.item() for vector in added.future.result(0)]


def test_texts_are_packed_up_to_a_step_and_come_back_in_order(run):
    embedder = SumEmbedder()
    added = add(run, embedder, [[1] * 4, [2] * 6, [3] * 7, [4] * 4, [5]])
    run.finish()
    assert sums(added) == [4, 12, 21, 16, 5]
    assert [len(texts) for texts in embedder.passes] == [2, 1, 2]
    assert [progress.read_tokens for progress in added.progress] == [4, 6, 7, 4, 1]


@pytest.mark.parametrize("invariant", [True, False])
def test_a_query_does_not_wait_for_a_corpus(run, invariant):
    embedder = SumEmbedder(batch_invariant=invariant)
    corpus = add(run, embedder, [[1] * 5] * 40)
    run.step()
    query = add(run, embedder, [[7, 7]])
    while not query.future.done():
        run.step()
    assert sums(query) == [14]
    assert len(corpus.vectors) <= 4


def test_a_short_text_does_not_wait_for_one_that_is_longer_than_a_pass(run):
    embedder = SumEmbedder()
    add(run, embedder, [[1] * 100])
    short = add(run, embedder, [[2]])
    for _ in range(LAYERS + 1):
        run.step()
    assert sums(short) == [2]


@pytest.mark.parametrize(
    ("info", "exact", "sizes"),
    [
        ({}, True, [4]),
        ({"batch_invariant": False}, False, [2, 2]),
        ({"batch_invariant": False}, True, [1, 1, 1, 1]),
        ({"supports_batching": False}, False, [1, 1, 1, 1]),
    ],
)
def test_texts_share_a_pass_only_where_they_still_replay(run, info, exact, sizes):
    embedder = SumEmbedder(**info)
    jobs = [add(run, embedder, [[first], [first + 1]], exact=exact) for first in (1, 3)]
    run.finish()
    assert [sums(each) for each in jobs] == [[1, 2], [3, 4]]
    assert [len(texts) for texts in embedder.passes] == sizes


def test_two_models_never_share_a_pass(run):
    embedders = [SumEmbedder(), SumEmbedder()]
    for index, embedder in enumerate(embedders):
        add(run, embedder, [[index]])
    run.finish()
    assert [embedder.passes for embedder in embedders] == [[[[0]]], [[[1]]]]


@pytest.mark.parametrize(("bad", "cause"), [(-1, "poisoned"), (-2, "input 1 is not finite")])
def test_a_text_that_fails_costs_only_its_own_request(run, bad, cause):
    embedder = SumEmbedder()
    failing = add(run, embedder, [[1], [bad], [2]])
    neighbour = add(run, embedder, [[3], [4], [5]])
    run.finish()
    assert cause in str(failing.future.exception(0))
    assert sums(neighbour) == [3, 4, 5]


def test_a_cancelled_request_stops_within_its_pass(run):
    embedder = SumEmbedder()
    added = add(run, embedder, [[1] * 5] * 40)
    run.step()
    added.future.cancel()
    run.finish()
    assert embedder.layers_run == 1


def test_a_request_that_is_cancelled_leaves_its_neighbours_pass_alone(run):
    embedder = SumEmbedder()
    cancelled, kept = (add(run, embedder, [[number]]) for number in (1, 2))
    run.step()
    cancelled.future.cancel()
    run.finish()
    assert sums(kept) == [2]


def test_a_stream_gets_a_token_after_every_layer(run):
    embedder = SumEmbedder()
    add(run, embedder, [[1] * 5] * 40)
    stream = run.add(job(ScriptedBackend(), "Hi", 20))
    for _ in range(5):
        run.step()
    assert embedder.layers_run + len(embedder.passes) - 1 == 5
    assert len(run.events[stream]) == 5


def test_an_encoder_gets_as_much_time_as_it_is_granted(monkeypatch):
    layers = []
    monkeypatch.setattr(time_share.time, "perf_counter", lambda: 3.0 * len(layers))
    share = TimeShare(lambda: layers.append("run") or True)
    counts = [share.run(seconds) and len(layers) for seconds in (1, 1, 1, 1, 8)]
    assert counts == [1, 1, 1, 2, 4]


def test_an_encoder_saves_no_time_up_while_it_has_no_work(monkeypatch):
    waiting = []
    monkeypatch.setattr(time_share.time, "perf_counter", lambda: -3.0 * len(waiting))
    share = TimeShare(lambda: bool(waiting and waiting.pop()))
    assert not share.run(100)
    waiting += ["layer"] * 5
    assert share.run(1)
    assert len(waiting) == 4
