"""Beam search gives transformers' hypotheses, whatever goes on around it."""

import functools
from dataclasses import replace

import pytest
import torch

from backends.cache.kinds import PAGE, Cross, peak_bytes
from backends.cache.store import CacheLost
from gateway.engine.job import Sampling
from gateway.errors import GenerationError
from tests.support.checkpoints import (
    END,
    random_model,
    reference_model,
    save_tokenizer,
    seq2seq,
    t5,
)
from tests.support.contract import load, random_tokens
from tests.support.engines import ROOMY, Run, alone, job, substance
from tests.support.hardware import BACKENDS
from tests.support.pools import check_writes

# With a tied head, a random model only repeats its first token, so each has a head of its own.
SETTINGS = {
    "t5": t5(tie_word_embeddings=False),
    "marian": seq2seq("marian", tie_word_embeddings=False),  # these two run on transformers
    "nllb": seq2seq("m2m_100", tie_word_embeddings=False),
}
EVERYWHERE = [*(("t5", on) for on in BACKENDS), ("marian", "torch")]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    @functools.cache
    def saved(family):
        path = tmp_path_factory.mktemp(f"beams-{family}")
        random_model(SETTINGS[family]).save_pretrained(path)
        save_tokenizer(path)
        return path

    return saved


@pytest.fixture(scope="module")
def loaded(folder):
    return functools.cache(lambda family="t5", on="cpu": load(folder(family), 1, on))


def beam_job(backend, seed=0, max_tokens=10, **fields):
    fields = {"num_beams": 4, "logprobs": 1, "exact": True, **fields}
    return job(backend, random_tokens(9 + seed, seed), max_tokens, **fields)


def ids(reply):
    return [token.sampled.token for token in reply.tokens]


def with_likely_ends(search):
    """A random model never chooses the end token, so some tokens that it likes stand in."""
    tokens = alone(replace(search, logprobs=4, num_beams=1, max_tokens=5)).tokens
    liked = dict(tokens[-1].sampled.alternatives[1:])
    return replace(search, end_ids=frozenset(liked))


def by_transformers(folder, search, **settings):
    """All its hypotheses, best first, without the start token and the padding."""
    output = reference_model(folder).generate(
        torch.tensor([search.prompt]),
        attention_mask=torch.ones(1, len(search.prompt)),
        num_beams=search.num_beams,
        num_return_sequences=search.num_beams,
        max_new_tokens=len(search.reply_start) + search.max_tokens,
        eos_token_id=sorted(search.end_ids) or None,
        forced_eos_token_id=None,
        return_dict_in_generate=True,
        **settings,
    )
    lengths = (output.beam_indices >= 0).sum(1)
    start = 1 + len(search.reply_start)
    return [row[start : 1 + n].tolist() for row, n in zip(output.sequences, lengths, strict=True)]


def assert_same_hypotheses(search, hypotheses):
    best, *others = hypotheses
    reply = alone(search)
    assert ids(reply) == best
    assert reply.finish == ("stop" if best[-1] in search.end_ids else "length")
    ended = [
        bytes(t for t in other[:-1] if t < END) for other in others if other[-1] in search.end_ids
    ]
    assert reply.alternatives == [text.decode(errors="replace") for text in ended]
    return reply


@pytest.mark.parametrize(("family", "on"), EVERYWHERE)
def test_the_hypotheses_are_those_of_transformers(folder, loaded, family, on):
    replies = []
    for seed, beams in enumerate([4, 2, 5]):
        search = with_likely_ends(beam_job(loaded(family, on), seed, num_beams=beams))
        replies.append(assert_same_hypotheses(search, by_transformers(folder(family), search)))
    assert any(reply.alternatives for reply in replies)


def test_beams_that_pass_a_page_edge_are_those_of_transformers(folder, loaded):
    search = beam_job(loaded(), max_tokens=PAGE + 12)
    reply = assert_same_hypotheses(search, by_transformers(folder("t5"), search))
    assert ids(reply) != ids(alone(replace(search, num_beams=1)))


@pytest.mark.parametrize(("family", "on"), [("t5", "cpu"), ("nllb", "torch")])
def test_a_reply_start_acts_as_a_forced_first_token(folder, loaded, family, on):
    search = with_likely_ends(beam_job(loaded(family, on), reply_start=[65]))
    assert_same_hypotheses(search, by_transformers(folder(family), search, forced_bos_token_id=65))


def test_min_tokens_and_suppressed_tokens_act_as_in_transformers(folder, loaded):
    plain = with_likely_ends(beam_job(loaded(), max_tokens=20))
    unhindered = ids(alone(plain))
    sampling = Sampling(temperature=0, logit_bias={unhindered[0]: -100})
    search = replace(plain, min_tokens=len(unhindered), sampling=sampling)
    settings = {"min_new_tokens": search.min_tokens, "suppress_tokens": [unhindered[0]]}
    assert_same_hypotheses(search, by_transformers(folder("t5"), search, **settings))


def test_each_token_has_the_logprob_that_feeding_its_hypothesis_gives(loaded):
    search = beam_job(loaded(), max_tokens=40, logprobs=30)
    *before, last = alone(search).tokens
    start = [token.sampled.token for token in before]
    (fed,) = alone(replace(search, num_beams=1, reply_start=start, max_tokens=1)).tokens
    assert last.sampled.alternatives == fed.sampled.alternatives
    assert last.sampled.logprob == dict(fed.sampled.alternatives)[last.sampled.token]


def test_forks_share_the_source_and_full_pages_and_write_only_their_own(loaded, monkeypatch):
    backend = loaded()
    passes = []
    submit = backend.submit

    def checked(spans):
        check_writes(spans)
        tables = [table for span in spans for table in span.cache.tables]
        cross = {page for t in tables if isinstance(t.kind, Cross) for page in t.pages}
        first = {t.pages[0] for t in tables if not isinstance(t.kind, Cross)}
        passes.append((spans[0].position, len(spans), len(cross), len(first)))
        return submit(spans)

    monkeypatch.setattr(backend, "submit", checked)
    alone(beam_job(backend, max_tokens=PAGE + 40))
    assert passes[:2] == [(0, 1, 1, 1), (1, 4, 1, 4)]
    assert {cross for _, _, cross, _ in passes} == {1}
    assert passes[-1][-1] < 4


@pytest.mark.parametrize(("family", "on"), EVERYWHERE)
def test_load_preemption_and_cancellation_change_no_bit(loaded, family, on):
    backend = loaded(family, on)
    jobs = [beam_job(backend, seed, 6, num_beams=beams) for seed, beams in enumerate([4, 3, 1, 2])]
    run = Run()
    generators = [run.add(each) for each in jobs]
    leaving = run.add(beam_job(backend, 9))
    for _ in range(4):
        run.step()
    assert len(leaving.caches) == len(generators[0].caches) == 4
    leaving.cancelled = True
    generators[0].release_cache()
    run.finish()
    for generator, each in zip(generators, jobs, strict=True):
        assert substance(run.reply(generator)) == substance(alone(each))
    assert run.pool.leased_bytes == 0


def room_for(search, length):
    backend = search.backend
    memory = peak_bytes(backend.cache_kinds, length, len(search.prompt), 256, search.num_beams)
    return replace(ROOMY, memory=memory)


def test_searches_that_outgrow_the_memory_together_take_turns(loaded, monkeypatch):
    backend = loaded()
    jobs = [beam_job(backend, seed, PAGE + 5) for seed in range(2)]
    wanted = [substance(alone(each)) for each in jobs]
    starts = []
    submit = backend.submit
    monkeypatch.setattr(
        backend, "submit", lambda spans: starts.extend(s.position for s in spans) or submit(spans)
    )
    run = Run(replace(ROOMY, memory=2 * room_for(jobs[0], PAGE).memory))
    assert list(map(substance, run.all(*jobs))) == wanted
    assert starts.count(0) == 3  # one of them starts again, once


def test_a_search_that_outgrows_the_memory_alone_fails_with_the_cause(loaded):
    search = beam_job(loaded(), max_tokens=PAGE + 5)
    run = Run(room_for(search, PAGE))
    (reply,) = run.all(search)
    assert "outgrew the cache memory" in str(reply)
    assert run.pool.leased_bytes == 0


def fail_passes(backend, monkeypatch, fault, times):
    """The pass at position 3 fails after its work."""
    faults = [fault("broken")] * times
    submit = backend.submit

    def failing(spans):
        pending_pass = submit(spans)
        if spans[0].position == 3 and faults:
            raise faults.pop()
        return pending_pass

    monkeypatch.setattr(backend, "submit", failing)
    return faults


@pytest.mark.parametrize("fault", [MemoryError, CacheLost])
@pytest.mark.parametrize(("family", "on"), [("t5", "cpu"), ("t5", "mlx"), ("marian", "torch")])
def test_a_failed_pass_changes_no_bit(loaded, monkeypatch, family, on, fault):
    search = beam_job(loaded(family, on), max_tokens=6)
    wanted = substance(alone(search))
    faults = fail_passes(search.backend, monkeypatch, fault, times=1)
    assert substance(alone(search)) == wanted
    assert not faults


@pytest.mark.parametrize("fault", [MemoryError, CacheLost])
def test_a_pass_that_always_fails_ends_the_search(loaded, monkeypatch, fault):
    search = beam_job(loaded())
    fail_passes(search.backend, monkeypatch, fault, times=50)
    run = Run()
    assert isinstance(run.all(search)[0], GenerationError)
    assert run.pool.leased_bytes == 0
