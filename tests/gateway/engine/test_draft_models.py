"""How draft models share passes, and how far they guess."""

import random
import time
from dataclasses import astuple, replace

import numpy as np
import pytest

from gateway.engine.drafts import costs, feed
from gateway.engine.drafts.costs import PassCosts, Prices
from gateway.engine.job import Sampling
from tests.gateway.engine.test_drafts import counting
from tests.support.checkpoints import VOCABULARY
from tests.support.contract import load, random_tokens
from tests.support.engines import Run, alone, job, substance
from tests.support.scripted import ScriptedBackend

ON_A_CPU = Prices(check=0.08, draft_pass=0.14, draft_row=0.01)
REPLY = random.Random(0).choices(range(1, 256), k=400)
WRONG = [token % 255 + 1 for token in REPLY]


def drafting(backend, draft_model, prompt="x", max_tokens=None):
    max_tokens = max_tokens or len(backend.script)
    return job(backend, prompt, max_tokens, drafts=True, draft_model=draft_model)


def said(reply):
    return [token.sampled.token for token in reply.tokens]


def passes_of(draft_script, prices=ON_A_CPU):
    backend, draft_model = ScriptedBackend(REPLY), ScriptedBackend(draft_script)
    (reply,) = Run(prices=prices).all(drafting(backend, draft_model))
    assert said(reply) == REPLY
    return len(backend.steps), len(draft_model.steps)


def test_one_draft_pass_serves_all_streams():
    backend, draft_model = ScriptedBackend(REPLY[:41]), ScriptedBackend(REPLY)
    replies = Run().all(*(drafting(backend, draft_model, prompt) for prompt in "abcd"))
    assert list(map(said, replies)) == [REPLY[:41]] * 4
    assert [len(spans) for spans in draft_model.steps] == [4] * 30
    assert len(backend.steps) == 1 + 10


def test_a_model_that_is_right_guesses_as_far_as_a_pass_allows():
    passes, _ = passes_of(REPLY)
    assert passes < len(REPLY) / 12


def test_a_model_that_is_wrong_costs_next_to_nothing():
    _, draft_passes = passes_of(WRONG)
    assert 0 < draft_passes * ON_A_CPU.guess < 0.03 * len(REPLY)


def test_a_model_that_is_right_but_slow_costs_next_to_nothing():
    slow = Prices(check=0.08, draft_pass=1.5, draft_row=0.001)
    _, draft_passes = passes_of(REPLY, slow)
    assert 0 < draft_passes * (slow.guess - 1) < 0.02 * len(REPLY)


def test_a_model_that_comes_right_is_taken_up_again():
    passes, _ = passes_of(WRONG[:100] + REPLY[100:])
    assert passes < 200


class Unsure(ScriptedBackend):
    """It has no idea of every fourth token, and knows that."""

    def _logits(self, said):
        logits = super()._logits(said)
        return logits if said % 4 else np.zeros_like(logits)


def test_a_draft_ends_before_a_token_that_the_model_is_unsure_of():
    backend = ScriptedBackend(REPLY[:81])
    Run(prices=ON_A_CPU).all(drafting(backend, Unsure(REPLY)))
    assert [len(tokens) for ((_, tokens),) in backend.steps[1:]] == [4] * 20


@pytest.mark.parametrize("family", ["llama", "qwen3.5"])
@pytest.mark.parametrize("guesses_before", [0, 2])
def test_a_fault_costs_only_its_own_stream_the_drafts(
    tiny, monkeypatch, caplog, family, guesses_before
):
    backend, draft_model = load(tiny(family)), load(tiny(family))
    plain = [job(backend, random_tokens(9, seed), 40, Sampling(), logprobs=1) for seed in range(3)]
    submit = draft_model.submit

    def fails_for_the_first(spans):
        answer = submit(spans)  # a recurrent state has then moved on
        if any(s.cache.prompt == plain[0].prompt and s.tentative > guesses_before for s in spans):
            raise RuntimeError("broken")
        return answer

    monkeypatch.setattr(draft_model, "submit", fails_for_the_first)
    draft_passes = counting(draft_model, monkeypatch)
    run = Run()
    generators = [run.add(replace(each, drafts=True, draft_model=draft_model)) for each in plain]
    run.finish()
    assert [substance(run.reply(g)) for g in generators] == [substance(alone(p)) for p in plain]
    steps = [len(run.events[generator]) for generator in generators]
    assert steps[0] > 30
    assert max(steps[1:]) < 15
    assert caplog.text.count("goes on without it") == 1
    assert sum(len(spans) == 2 for spans in draft_passes) > 10, "the others stayed apart"


def test_of_a_long_prompt_it_reads_the_start_and_the_end(tiny, monkeypatch):
    monkeypatch.setattr(feed, "MAX_UNREAD", 50)
    backend, draft_model = load(tiny("llama")), load(tiny("llama"))
    passes = counting(draft_model, monkeypatch)
    prompt = random_tokens(200)
    reply = alone(drafting(backend, draft_model, prompt, 5))
    assert passes[0][0].tokens == prompt[:4] + prompt[-45:] + said(reply)[:1]


def test_it_goes_on_guessing_past_its_own_context(tiny, monkeypatch, caplog):
    backend, draft_model = load(tiny("llama")), load(tiny("llama"))
    draft_model.info = replace(draft_model.info, context_length=64)
    passes = counting(draft_model, monkeypatch)
    plain = job(backend, random_tokens(40), 60, Sampling())
    reply = alone(replace(plain, drafts=True, draft_model=draft_model))
    assert substance(reply) == substance(alone(plain))
    assert max(span.end for (span,) in passes) <= 64
    assert sum(span.position == 0 for (span,) in passes) > 1
    assert not caplog.text


class Padded(ScriptedBackend):
    """It has one more row of logits than there are tokens."""

    def __init__(self, reply):
        super().__init__(reply)
        self.info = replace(self.info, vocab_size=VOCABULARY + 1)

    def _logits(self, said):
        return np.pad(super()._logits(said), (0, 1))


@pytest.mark.parametrize(
    "sampling", [Sampling(0, repetition_penalty=1.001), Sampling(0, logit_bias={VOCABULARY: -1.0})]
)
def test_it_is_not_asked_to_penalise_a_token_that_it_lacks(tiny, monkeypatch, caplog, sampling):
    backend, draft_model = Padded(REPLY), load(tiny("llama"))
    assert draft_model.info.vocab_size == VOCABULARY
    passes = counting(draft_model, monkeypatch)
    reply = alone(job(backend, [7, VOCABULARY], 9, sampling, drafts=True, draft_model=draft_model))
    assert said(reply) == REPLY[:9]
    assert passes
    assert not caplog.text


def timed(pass_costs, backend, fixed, per_row, count=16):
    for index in range(count):
        rows = 1 + index % 4
        compiles = index in (0, 5)
        pass_costs.note_pass(backend, rows, fixed + per_row * rows + 100 * compiles)


def test_prices_follow_the_times_of_passes_but_not_a_few_slow_ones():
    pass_costs = PassCosts()
    timed(pass_costs, "model", 36, 4)
    timed(pass_costs, "draft", 6, 1)
    alone_in_a_step = pass_costs.prices("model", "draft", streams=1, drafting=1)
    assert astuple(alone_in_a_step) == pytest.approx((4 / 40, 6 / 40, 1 / 40))
    among_six = pass_costs.prices("model", "draft", streams=6, drafting=3)
    assert astuple(among_six) == pytest.approx((4 / 10, 2 / 10, 1 / 10))


def test_a_model_that_once_seemed_slow_gets_another_chance():
    pass_costs = PassCosts()
    timed(pass_costs, "draft", 100, 1)
    timed(pass_costs, "model", 36, 4)
    assert pass_costs.prices("model", "draft", 1, 1).guess > 1
    timed(pass_costs, "model", 36, 4, costs.STALE_AFTER)
    assert pass_costs.prices("model", "draft", 1, 1).guess < 0.5


@pytest.mark.parametrize(("draft_seconds", "pays"), [(1, True), (30, False)])
def test_the_scheduler_times_both_models(monkeypatch, draft_seconds, pays):
    backend, draft_model = ScriptedBackend(REPLY), ScriptedBackend(REPLY)

    def clock():
        return 10 * len(backend.steps) + draft_seconds * len(draft_model.steps)

    monkeypatch.setattr(time, "perf_counter", clock)
    run = Run()
    run.scheduler.pass_costs = PassCosts()
    run.all(drafting(backend, draft_model))
    assert (len(draft_model.steps) > len(REPLY) / 2) == pays
