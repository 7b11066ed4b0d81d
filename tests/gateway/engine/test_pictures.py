"""A picture is state of its request: encoded once, beside the streams, and never another's."""

from dataclasses import replace

import pytest

from tests.support.encoders import LAYERS, ROW_TOKEN, NoiseTower, run_one_layer_a_step
from tests.support.engines import ROOMY, Run, job
from tests.support.scripted import ScriptedBackend

RUN = range(10, 90)
PROMPT = [1] * 10 + [ROW_TOKEN] * len(RUN) + [2] * 10


@pytest.fixture(autouse=True)
def _in_step(monkeypatch):
    run_one_layer_a_step(monkeypatch)


def asking(backend, tower, name, prompt=PROMPT, positions=RUN, **fields):
    return job(backend, list(prompt), pictures=[tower.picture(name, positions)], **fields)


def test_a_second_turn_reuses_the_cache_and_encodes_nothing():
    backend, tower = ScriptedBackend(), NoiseTower()
    run = Run(replace(ROOMY, picture_share=0))
    run.all(asking(backend, tower, "cat"))
    (reply,) = run.all(asking(backend, tower, "cat", [*PROMPT, 3, 4]))
    assert reply.cached_tokens == len(PROMPT)
    assert tower.prepared == ["cat"]


def test_another_picture_shares_only_the_text_before_it():
    backend, tower, run = ScriptedBackend(), NoiseTower(), Run()
    run.all(asking(backend, tower, "cat"))
    (reply,) = run.all(asking(backend, tower, "dog"))
    assert reply.cached_tokens == RUN.start


def test_a_pictures_tokens_without_the_picture_share_none_of_its_cache():
    backend, run = ScriptedBackend(), Run()
    run.all(asking(backend, NoiseTower(), "cat"))
    (reply,) = run.all(job(backend, PROMPT))
    assert reply.cached_tokens == RUN.start


@pytest.mark.parametrize(
    ("limits", "tenant", "encodings"),
    [
        ({}, "", 1),
        ({}, "other", 2),
        ({"prefix_cache": False}, "", 2),
        ({"picture_share": 0}, "", 2),
    ],
)
def test_a_picture_after_other_text_is_kept_for_its_tenant_alone(limits, tenant, encodings):
    backend, tower = ScriptedBackend(), NoiseTower()
    run = Run(replace(ROOMY, **limits))
    run.all(asking(backend, tower, "cat"))
    run.all(asking(backend, tower, "cat", [9, *PROMPT[1:]], tenant=tenant))
    assert len(tower.prepared) == encodings


def test_the_least_recently_used_rows_make_room():
    backend, tower = ScriptedBackend(), NoiseTower()
    room_for_two = 2 * 4 * len(RUN) / ROOMY.memory
    run = Run(replace(ROOMY, picture_share=room_for_two))
    for first, name in enumerate(["cat", "dog", "cat", "owl", "cat", "dog"], 3):
        run.all(asking(backend, tower, name, [first, *PROMPT[1:]]))
    assert tower.prepared == ["cat", "dog", "owl", "dog"]


def test_rows_that_are_too_large_to_keep_displace_no_others():
    backend, tower = ScriptedBackend(), NoiseTower()
    run = Run(replace(ROOMY, picture_share=4 * (len(RUN) - 1) / ROOMY.memory))
    small = range(10, 20)
    for first, (name, positions) in enumerate([("cat", small), ("map", RUN), ("cat", small)], 3):
        run.all(asking(backend, tower, name, [first, *PROMPT[1:]], positions))
    assert tower.prepared == ["cat", "map"]


def test_an_unloaded_model_leaves_no_rows_behind():
    backend, run = ScriptedBackend(), Run()
    run.all(asking(backend, NoiseTower(), "cat"))
    run.scheduler.forget(backend)
    assert not run.scheduler.encoders.pictures._kept


def test_choices_encode_their_picture_once_even_with_no_cache():
    tower = NoiseTower()
    first = asking(ScriptedBackend(), tower, "cat")
    Run(replace(ROOMY, prefix_cache=False)).all(first, replace(first, choice_index=1))
    assert tower.prepared == ["cat"]


def test_a_stream_gets_a_token_after_every_layer_of_a_picture():
    backend, tower, run = ScriptedBackend(), NoiseTower(), Run()
    run.add(asking(backend, tower, "cat"))
    stream = run.add(job(backend, "Hi"))
    for step in range(1, LAYERS + 1):
        run.step()
        assert (tower.layers_run, len(run.events[stream])) == (step, step)


def test_only_two_pictures_have_their_pixels_in_memory():
    backend, tower, run = ScriptedBackend(), NoiseTower(), Run()
    for name in range(6):
        run.add(asking(backend, tower, name))
    run.step()
    assert tower.prepared == [0, 1]
    run.finish()
    assert tower.prepared == list(range(6))


def test_a_cancelled_request_stops_its_encoding():
    tower, run = NoiseTower(), Run()
    generator = run.add(asking(ScriptedBackend(), tower, "cat"))
    run.step()
    generator.cancelled = True
    run.finish()
    assert tower.layers_run == 1


@pytest.mark.parametrize(("name", "cause"), [("broken", "broke"), ("overflowing", "not finite")])
def test_a_picture_that_fails_costs_only_its_own_request(name, cause):
    backend, tower = ScriptedBackend(), NoiseTower()
    failed, fine = Run().all(asking(backend, tower, name), asking(backend, tower, "cat"))
    assert cause in str(failed)
    assert fine.text == "Hello th"


@pytest.mark.parametrize("invariant", [True, False])
def test_a_bidirectional_picture_is_one_span_whatever_the_step(invariant):
    backend = ScriptedBackend(batch_invariant=invariant)
    run = Run(replace(ROOMY, step_tokens=7))
    run.all(asking(backend, NoiseTower(bidirectional=True), "cat", exact=True))
    assert [(RUN.start, [ROW_TOKEN] * len(RUN))] in backend.steps


def test_a_cached_prefix_never_ends_inside_a_bidirectional_picture():
    backend, tower, run = ScriptedBackend(), NoiseTower(bidirectional=True), Run()
    run.all(asking(backend, tower, "cat"))
    (reply,) = run.all(asking(backend, tower, "cat", PROMPT[: RUN.stop]))
    assert reply.cached_tokens == RUN.start


def test_a_bidirectional_picture_that_cannot_be_fed_ends_in_an_error():
    poisoned = [*PROMPT[:20], 0, *PROMPT[21:]]
    (reply,) = Run().all(asking(ScriptedBackend(), NoiseTower(bidirectional=True), "cat", poisoned))
    assert "poisoned" in str(reply)
