"""Passes that fail for their size, and passes that fail for one request."""

from dataclasses import replace

import pytest

from backends.cache.store import CacheLost
from backends.torch.arena import TorchArena
from gateway.engine.recovery import MAX_REREADS_FOR_MEMORY
from gateway.errors import GenerationError
from tests.support.contract import load, random_tokens
from tests.support.engines import ROOMY, Run, alone, job, substance
from tests.support.scripted import POISON, ScriptedBackend


def limit_passes(backend, monkeypatch, fits, fault=MemoryError):
    """Passes that do not fit fail after their work, as late as can be. Returns all their sizes."""
    sizes, submit = [], backend.submit

    def limited(spans):
        sizes.append(sum(len(span.tokens) for span in spans))
        pending_pass = submit(spans)
        if not fits(sizes[-1]):
            raise fault("too large")
        return pending_pass

    monkeypatch.setattr(backend, "submit", limited)
    return sizes


@pytest.mark.parametrize("fault", [MemoryError, RuntimeError])
@pytest.mark.parametrize("most", [100, 20])
def test_a_step_that_is_too_large_shrinks_and_says_so(monkeypatch, caplog, fault, most):
    backend, run = ScriptedBackend("x" * 200, context=4096), Run()
    run.all(job(backend, "kept " * 40, 1))
    sizes = limit_passes(backend, monkeypatch, lambda rows: rows <= most, fault)
    replies = run.all(*(job(backend, f"{n:02}" * 200, 200) for n in range(30)))
    assert {reply.text for reply in replies} == {"x" * 200}
    assert sum(sizes) < 1.1 * 30 * 600
    assert "steps are now" in caplog.text
    assert run.all(job(backend, "kept " * 40, 1))[0].cached_tokens == 199


@pytest.mark.parametrize("family", ["gemma3", "t5", "gpt2", "mamba"])
def test_a_reply_is_the_same_after_a_step_has_shrunk(tiny, monkeypatch, family):
    backend = load(tiny(family))
    jobs = [job(backend, random_tokens(200, seed), 5) for seed in range(4)]
    want = [alone(each).text for each in jobs]
    sizes = limit_passes(
        backend, monkeypatch, lambda rows: rows <= 2 if family == "t5" else rows < 50
    )
    assert [reply.text for reply in Run().all(*jobs)] == want
    assert max(sizes) > 2


def test_the_step_grows_back_once_the_shortage_is_over(monkeypatch):
    backend, run, short = ScriptedBackend("x" * 200), Run(), [True]
    sizes = limit_passes(backend, monkeypatch, lambda rows: rows < 3 or not short[0])
    run.all(job(backend, "a" * 9, 1))
    short[0] = False
    run.all(job(backend, "b", 200))
    run.all(job(backend, "c" * 300, 1))
    assert sizes[-2:] == [256, 44]


def test_a_request_at_fault_costs_the_others_neither_prefixes_nor_speed():
    backend, run = ScriptedBackend(), Run()
    run.all(job(backend, "kept " * 40, 1))
    (bad,) = run.all(job(backend, [1] * 300 + [POISON] + [1] * 100))
    assert isinstance(bad, GenerationError)
    assert len(backend.steps) < 20

    assert run.all(job(backend, "kept " * 40, 1))[0].cached_tokens == 199
    run.all(job(backend, "c" * 256, 1))
    assert len(backend.steps[-1][0][1]) == 256


def test_cached_prefixes_go_only_when_the_smallest_pass_does_not_fit(monkeypatch):
    backend, run = ScriptedBackend(), Run(replace(ROOMY, memory=2**20))
    for letter in "abcd":
        run.all(job(backend, letter * 100, 1))
    kept = run.pool.idle_bytes
    limit_passes(backend, monkeypatch, lambda _: run.pool.idle_bytes < kept)
    assert run.all(job(backend, "hello", 3))[0].text == "Hel"
    assert run.all(job(backend, "d" * 100, 1))[0].cached_tokens == 99


def test_a_request_that_never_fits_fails_with_the_cause(monkeypatch):
    backend = ScriptedBackend()
    limit_passes(backend, monkeypatch, lambda _: False)
    (reply,) = Run().all(job(backend, "a" * 300))
    assert "too large" in str(reply)


def fail_late(backend, monkeypatch, fits, fault):
    """As attention's scores do, a pass takes memory by its tokens and by its position."""
    sizes, submit = [], backend.submit

    def limited(spans):
        sizes.extend(len(span.tokens) for span in spans)
        if not all(fits(len(span.tokens), span.end) for span in spans):
            raise fault from MemoryError()
        return submit(spans)

    monkeypatch.setattr(backend, "submit", limited)
    return sizes


@pytest.mark.parametrize("fault", [MemoryError("too large"), CacheLost("too large")])
def test_a_fault_late_in_a_prompt_does_not_have_it_read_again_and_again(monkeypatch, fault):
    backend = ScriptedBackend(context=8192)
    sizes = fail_late(backend, monkeypatch, lambda rows, end: rows * end < 256 * 5000, fault)
    assert alone(job(backend, "a" * 6000, 2)).text == "He"
    assert sum(sizes) < 2 * 6000


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("family", ["llama", "gpt2", "olmo3"])
def test_a_position_that_never_fits_ends_in_an_error(tiny, monkeypatch, family, exact):
    backend = load(tiny(family))
    sizes = fail_late(backend, monkeypatch, lambda _, end: end < 135, MemoryError("too large"))
    assert "too large" in str(alone(job(backend, random_tokens(130), 20, exact=exact)))
    assert sum(sizes) <= (1 + MAX_REREADS_FOR_MEMORY) * 135


def limit_arenas(monkeypatch, fits):
    resize = TorchArena._resize

    def limited(arena, capacity):
        if not fits(capacity):
            raise MemoryError("no room")
        resize(arena, capacity)

    monkeypatch.setattr(TorchArena, "_resize", limited)


def test_requests_wait_when_the_device_holds_less_than_the_budget(tiny, monkeypatch, caplog):
    backend, run = load(tiny("llama"), on="torch"), Run()
    jobs = [job(backend, random_tokens(300, seed), 30, logprobs=0, exact=True) for seed in range(6)]
    want = [substance(alone(each)) for each in jobs]
    limit_arenas(monkeypatch, lambda capacity: capacity <= 13)
    assert list(map(substance, run.all(*jobs))) == want
    assert "The device holds only" in caplog.text
    assert run.pool.capacity == ROOMY.memory

    limit_arenas(monkeypatch, lambda capacity: capacity <= 3)
    assert "no room" in str(alone(jobs[0]))


def test_a_failure_to_give_memory_back_costs_only_the_request(tiny, monkeypatch):
    backend, run, short = load(tiny("llama"), on="torch"), Run(), []
    limit_arenas(monkeypatch, lambda _: not short)
    limit_passes(backend, monkeypatch, lambda _: not short)
    (first,) = run.all(job(backend, random_tokens(200), 3))
    short.append(True)
    assert isinstance(run.all(job(backend, "abc"))[0], GenerationError)
    short.clear()
    assert run.all(job(backend, random_tokens(200), 3))[0].text == first.text


def test_a_passing_fault_in_a_small_pass_does_not_make_steps_tiny(monkeypatch):
    backend, run = ScriptedBackend(), Run()
    sizes = limit_passes(backend, monkeypatch, lambda _: len(sizes) != 2, RuntimeError)
    run.all(job(backend, "a", 3), job(backend, "b", 3))
    run.all(job(backend, "c" * 128, 1))
    assert sizes[-1] == 128
