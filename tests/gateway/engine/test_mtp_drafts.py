"""Drafts from a checkpoint's own MTP head."""

import functools
from dataclasses import replace

import pytest
import torch

from backends.cache.kinds import PAGE
from gateway.catalog.catalog import load_catalog
from gateway.engine.drafts import mtp_feed
from gateway.engine.drafts.costs import Prices
from gateway.engine.drafts.ngrams import NgramDrafter
from gateway.engine.job import Sampling
from gateway.settings import Settings
from tests.gateway.engine.test_drafts import counting, drafted
from tests.support.contract import cache_bytes, random_tokens
from tests.support.encoders import ROW_TOKEN, NoiseTower, run_one_layer_a_step
from tests.support.engines import ROOMY, FixedPrices, Run, agrees, alone, job, substance
from tests.support.hardware import BACKENDS
from tests.support.mtp import ReferenceHead, load_with_head, with_random_head, with_skilled_head
from tests.support.servers import serve_catalog

FREE = Prices(check=0, draft_pass=0, draft_row=0)
DEAR = Prices(check=0, draft_pass=100, draft_row=0)


@pytest.fixture(autouse=True)
def no_ngrams(monkeypatch):
    monkeypatch.setattr(NgramDrafter, "guess", lambda *_: [])


@pytest.fixture(scope="module")
def skilled(tiny, tmp_path_factory):
    @functools.cache
    def folder(family="qwen3.5"):
        return with_skilled_head(tiny(family), tmp_path_factory.mktemp("skilled") / family)

    return folder


def with_head(plain, head):
    return replace(plain, drafts=True, draft_model=head)


@pytest.mark.parametrize("family", ["qwen3.5", "qwen3.5-moe"])
@pytest.mark.parametrize(
    "sampling", [Sampling(0, repetition_penalty=100), Sampling(0.7, frequency_penalty=0.1)]
)
def test_its_guesses_are_accepted_and_change_no_bit(skilled, monkeypatch, family, sampling):
    backend, head = load_with_head(skilled(family))
    plain = job(backend, random_tokens(30), 60, sampling, logprobs=2)
    want, steps = substance(alone(plain)), counting(backend, monkeypatch)
    assert substance(alone(with_head(plain, head))) == want
    assert len(steps) < 35
    assert drafted(steps) > 60 - len(steps), "no guess missed"


@pytest.mark.parametrize("on", [on for on in BACKENDS if on != "cpu"])
def test_it_drafts_on_the_other_backends(skilled, monkeypatch, caplog, on):
    backend, head = load_with_head(skilled(), on=on)
    plain = job(backend, random_tokens(30), 20, Sampling(0.7), logprobs=2)
    want, steps = alone(plain), counting(backend, monkeypatch)
    assert agrees(alone(with_head(plain, head)), want)
    assert len(steps) < 14
    assert "failed" not in caplog.text


class CheckedHead:
    """Runs greedy jobs, and compares each guess with that of the reference."""

    def __init__(self, folder, monkeypatch):
        self.backend, self.head = load_with_head(folder)
        self.run = Run(prices=FREE)
        self._reference = ReferenceHead(folder)
        self._guesses = []
        submit = self.head.submit

        def recorded(spans):
            pending = submit(spans)
            self._guesses += [(spans[0].end, sampled) for sampled in pending.wait()[0]]
            return pending

        monkeypatch.setattr(self.head, "submit", recorded)

    def add(self, prompt, max_tokens):
        return self.run.add(with_head(job(self.backend, prompt, max_tokens), self.head))

    def finish(self, generator):
        """Returns the positions at which the head's history began."""
        origins = set()
        while self.run.scheduler.generators:
            tokens = list(generator.tokens)
            self._guesses.clear()
            self.run.step()
            if self._guesses:
                origin = len(tokens) - 1 - self._guesses[0][0]
                self._check(tokens, origin)
                origins.add(origin)
        return origins

    def _check(self, tokens, origin):
        hidden = self._reference.hidden_rows(tokens[:-1])[origin:]
        fed = tokens[origin + 1 :]
        for _, guess in self._guesses:
            logprobs, own = self._reference.run(fed, hidden)
            assert guess.token == logprobs[-1].argmax()
            assert guess.logprob == pytest.approx(logprobs[-1].max(), abs=2e-4)
            fed.append(guess.token)
            hidden = torch.cat([hidden, own[-1:]])


@pytest.fixture
def checked(tiny, tmp_path, monkeypatch):
    return CheckedHead(with_random_head(tiny("qwen3.5"), tmp_path / "random"), monkeypatch)


def test_each_guess_is_the_references(checked):
    assert checked.finish(checked.add(random_tokens(20), 8)) == {0}


def test_so_it_is_after_guesses_that_were_accepted(tiny, tmp_path, monkeypatch):
    folder = with_skilled_head(tiny("qwen3.5"), tmp_path / "skilled", head_layer_scale=0.05)
    checked = CheckedHead(folder, monkeypatch)
    generator = checked.add(random_tokens(20), 24)
    assert checked.finish(generator) == {0}
    assert len(checked.run.events[generator]) < 16


def test_it_reads_the_end_of_a_long_prompt_in_parts(checked):
    checked.head.info = replace(checked.head.info, step_tokens=100)
    assert checked.finish(checked.add(random_tokens(300), 6)) == {300 - mtp_feed.HISTORY}


def test_its_history_begins_where_a_cache_hit_ends(checked):
    prompt = random_tokens(PAGE + 9)
    checked.finish(checked.add(prompt, 1))
    assert checked.finish(checked.add(prompt, 5)) == {PAGE}


def test_and_where_a_preempted_generator_resumes(checked):
    generator = checked.add(random_tokens(20), 10)
    for _ in range(4):
        checked.run.step()
    position = generator.position
    generator.release_cache()
    assert checked.finish(generator) == {position}


def test_after_a_long_pause_it_has_the_latest_rows(checked, monkeypatch):
    monkeypatch.setattr(mtp_feed, "HISTORY", 10)
    monkeypatch.setattr(mtp_feed, "SPARE_ROWS", 16)
    generator = checked.add(random_tokens(5), 40)
    for _ in range(2):
        checked.run.step()
    checked.run.scheduler.pass_costs = FixedPrices(DEAR)
    for _ in range(33):
        checked.run.step()
    length = len(generator.tokens)
    checked.run.scheduler.pass_costs = FixedPrices(FREE)
    (origin,) = checked.finish(generator)
    assert 10 <= length - 1 - origin <= 26


def test_passes_that_overlapped_gave_it_no_rows_so_it_starts_after_them(checked):
    checked.backend.info = replace(checked.backend.info, supports_overlap=True)
    generator = checked.add(random_tokens(5), 14)
    for prices in (FREE, FREE, DEAR, DEAR, DEAR):
        checked.run.scheduler.pass_costs = FixedPrices(prices)
        checked.run.step()
    assert generator.overlapped.begun
    after_them = generator.position + 1
    checked.run.scheduler.pass_costs = FixedPrices(FREE)
    assert checked.finish(generator) == {after_them}


def test_it_reads_only_the_text_after_the_last_picture(skilled, monkeypatch):
    run_one_layer_a_step(monkeypatch)
    backend, head = load_with_head(skilled())
    passes = counting(head, monkeypatch)
    text = random_tokens(9)
    picture = NoiseTower(head.hidden_size).picture("cat", range(9, 21))
    plain = job(backend, text + [ROW_TOKEN] * 12 + text, 10, pictures=[picture], logprobs=1)
    reply = alone(with_head(plain, head))
    assert substance(reply) == substance(alone(plain))
    assert passes[0][0].tokens == [*text[1:], reply.tokens[0].sampled.token]


def test_its_rows_and_pages_are_counted_and_give_way_to_a_request(skilled):
    backend, head = load_with_head(skilled())
    of_head = cache_bytes(head, PAGE) + 4 * head.hidden_size * mtp_feed.HISTORY
    run = Run(replace(ROOMY, memory=2 * cache_bytes(backend, 2 * PAGE) + of_head // 2))
    plain = job(backend, random_tokens(30), 60, Sampling(), logprobs=0)
    generator = run.add(with_head(plain, head))
    for _ in range(2):
        run.step()
    assert generator.draft_cache_bytes >= of_head
    other = run.add(job(backend, random_tokens(PAGE + 9, seed=1), 9))
    run.step()
    assert (bool(other.cache), generator.draft_cache_bytes) == (True, 0)
    steps = len(run.events[generator])
    run.finish()
    assert len(run.events[generator]) - steps < 40, "it did not draft again"
    assert substance(run.reply(generator)) == substance(alone(plain))
    assert run.pool.leased_bytes == 0


def test_a_head_that_fails_costs_only_the_drafts(skilled, monkeypatch, caplog):
    backend, head = load_with_head(skilled())
    monkeypatch.setattr(head, "submit", lambda spans: 1 / 0)
    plain = job(backend, random_tokens(30), 10, Sampling(), logprobs=1)
    assert substance(alone(with_head(plain, head))) == substance(alone(plain))
    assert caplog.text.count("goes on without it") == 1


def test_passes_still_overlap_while_it_does_not_pay(skilled, monkeypatch):
    backend, head = load_with_head(skilled())
    backend.info = replace(backend.info, supports_overlap=True)
    steps = counting(backend, monkeypatch)
    run = Run(prices=DEAR)
    generator = run.add(with_head(job(backend, random_tokens(30), 60, Sampling()), head))
    for _ in range(10):
        run.step()
    assert sum(not isinstance(span.tokens[0], int) for (span,) in steps) == 10
    run.scheduler.pass_costs = FixedPrices(FREE)
    run.finish()
    assert len(run.events[generator]) < 40
    assert substance(run.reply(generator)) == substance(alone(replace(generator.job, drafts=False)))


def test_a_server_drafts_with_it(skilled, monkeypatch):
    catalog = load_catalog([str(skilled())], Settings(backend="cpu"))
    passes = counting(catalog.models[0].mtp_head, monkeypatch)
    with serve_catalog(catalog) as client:
        response = client.post("/v1/completions", json={"prompt": "Hello", "seed": 0})
    assert response.status_code == 200
    assert passes
