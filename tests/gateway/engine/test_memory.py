"""How the pool's pages are shared, kept and given back."""

from dataclasses import replace

import pytest

from backends.cache.kinds import PAGE, Full, Window
from gateway.engine.job import Sampling
from tests.support.contract import cache_bytes, load, random_tokens
from tests.support.engines import ROOMY, Run, alone, job, substance
from tests.support.hardware import BACKENDS
from tests.support.scripted import ScriptedBackend

everywhere = pytest.mark.parametrize("on", BACKENDS)


def passes(backend, monkeypatch):
    """For each pass, how many tokens each span had."""
    seen, submit = [], backend.submit

    def noted(spans):
        seen.append([len(span.tokens) for span in spans])
        return submit(spans)

    monkeypatch.setattr(backend, "submit", noted)
    return seen


def copies(run, backend, monkeypatch, fault=None):
    run.all(job(backend, [9], 1))
    made = []
    for store in run.scheduler.memory._stores[backend]:

        def noted(source, target, copy=store.copy):
            made.append(source)
            if fault:
                raise fault
            copy(source, target)

        monkeypatch.setattr(store, "copy", noted)
    return made


@everywhere
@pytest.mark.parametrize("family", ["llama", "gemma3", "gpt2"])
def test_a_conversation_that_fills_the_memory_is_reused(tiny, on, family):
    backend = load(tiny(family), on=on)
    run, history = Run(replace(ROOMY, memory=cache_bytes(backend, 448))), random_tokens(400)
    for _ in range(3):
        (reply,) = run.all(job(backend, history, 4))
        history = [*history, *(token.sampled.token for token in reply.tokens), 7, 8]
    assert reply.cached_tokens == len(history) - 6 - 3


@everywhere
def test_choices_that_share_a_long_prompt_are_charged_for_it_once(tiny, monkeypatch, on):
    backend = load(tiny("llama"), on=on)
    page_bytes = cache_bytes(backend, PAGE)
    run, seen = Run(replace(ROOMY, memory=(7 + 16 + 1) * page_bytes)), passes(backend, monkeypatch)
    first = job(backend, random_tokens(7 * PAGE + 9), 6, Sampling())
    for choice in range(16):
        run.add(replace(first, choice_index=choice), request="one")
    run.finish()
    assert max(map(len, seen)) >= 15
    assert sum(map(sum, seen)) <= len(first.prompt) + 16 * 7


@everywhere
@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_a_request_and_its_next_turn_copy_nothing(tiny, monkeypatch, on, family):
    backend, run, prompt = load(tiny(family), on=on), Run(), random_tokens(300)
    made = copies(run, backend, monkeypatch)
    (reply,) = run.all(job(backend, prompt, 5))
    (second,) = run.all(job(backend, [*prompt, *(t.sampled.token for t in reply.tokens), 7], 5))
    assert (second.cached_tokens, made) == (304, [])


@everywhere
@pytest.mark.parametrize("family", ["llama", "gpt2", "mamba"])
def test_a_failure_to_keep_a_prefix_fails_no_request(tiny, monkeypatch, caplog, on, family):
    backend, run = load(tiny(family), on=on), Run()
    made = copies(run, backend, monkeypatch, MemoryError("no room for a copy"))
    asked = job(backend, random_tokens(200), 3)
    branch = replace(asked, prompt=[*asked.prompt[:150], 1, 2])
    replies = run.all(asked) + run.all(branch)
    assert [reply.text for reply in replies] == [alone(asked).text, alone(branch).text]
    assert made
    assert "since copying it failed" in caplog.text


@everywhere
def test_a_window_models_cache_grows_only_by_its_full_layers(tiny, on):
    backend = load(tiny("gemma3"), on=on)
    window, full = backend.cache_kinds
    assert (type(window), type(full)) == (Window, Full)

    def used(length):
        """The most that is leased or kept, at any step."""
        run, most = Run(replace(ROOMY, step_tokens=PAGE)), 0
        run.add(job(backend, random_tokens(length), 2))
        while run.scheduler.generators:
            run.step()
            most = max(most, run.pool.leased_bytes + run.pool.idle_bytes)
        return most

    assert used(7 * PAGE + 5) - used(3 * PAGE + 5) == 4 * full.page_bytes
    assert cache_bytes(backend, 9000) - cache_bytes(backend, 9000 - PAGE) == full.page_bytes


@everywhere
@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("family", ["mistral", "gemma3", "olmo3", "mamba"])
class TestAModelThatCannotRewind:
    def cached(self, backend, exact, **fields):
        run, system = Run(), random_tokens(200)
        prompts = [system + random_tokens(140, seed) for seed in (1, 2, 3)]
        jobs = [job(backend, p, 2, exact=exact, logprobs=0, **fields) for p in prompts]
        replies = [run.all(each)[0] for each in jobs]
        if jobs[-1].is_deterministic:
            assert substance(replies[-1]) == substance(alone(jobs[-1]))
        return [reply.cached_tokens // PAGE * PAGE for reply in replies]

    def test_shares_a_system_prompt_at_once(self, tiny, on, exact, family):
        assert self.cached(load(tiny(family), on=on), exact, system_length=200) == [0, 192, 192]

    def test_shares_any_other_start_once_it_has_seen_it_twice(self, tiny, on, exact, family):
        assert self.cached(load(tiny(family), on=on), exact) == [0, 0, 192]


@everywhere
def test_the_fallback_reads_only_seeded_prompts_in_small_chunks(tiny, monkeypatch, on):
    backend = load(tiny("gpt2"), on=on)
    seen, unseeded = passes(backend, monkeypatch), job(backend, random_tokens(300), 1)
    alone(unseeded)
    alone(replace(unseeded, exact=True))
    assert seen == [[256], [44], [64], [64], [64], [64], [44]]
    assert not unseeded.is_deterministic
    assert job(backend, random_tokens(64)).is_deterministic


@pytest.mark.parametrize("pages", [3, 8, 20])
def test_a_batch_that_fills_the_memory_starves_no_chat(pages):
    backend, run = ScriptedBackend("x" * 100), Run(replace(ROOMY, memory=pages * PAGE))
    batch = [run.add(job(backend, f"{n:070}", 100), request="batch") for n in range(32)]
    for _ in range(5):
        run.step()
    chat = run.add(job(backend, "hi", 1))
    while not run.events[chat]:
        run.step()
    finished = sum(generator.reply.finish is not None for generator in batch)
    assert finished == 0
    run.finish()
    assert {run.reply(generator).text for generator in batch} == {"x" * 100}


def test_a_batch_whose_choices_each_take_all_the_memory_lets_a_chat_in_between():
    backend, run = ScriptedBackend("x" * 9), Run(replace(ROOMY, memory=2 * PAGE))
    batch = [run.add(job(backend, f"{n:070}", 9), request="batch") for n in range(8)]
    chat = run.add(job(backend, "hi", 1))
    while not run.events[chat]:
        run.step()
    assert sum(generator.reply.finish is not None for generator in batch) == 1


def test_two_batches_share_the_memory_by_bytes_not_by_choices():
    backend, run = ScriptedBackend("x" * 20), Run(replace(ROOMY, memory=16 * PAGE))
    large = [run.add(job(backend, f"{n}" * 200, 20), request="large") for n in range(8)]
    run.step()
    small = [run.add(job(backend, f"{n} ", 20), request="small") for n in range(20)]
    run.step()
    assert [sum(bool(g.cache) for g in request) for request in (large, small)] == [2, 8]


def test_a_stream_of_small_requests_holds_back_no_large_one():
    backend, run = ScriptedBackend("x" * 9), Run(replace(ROOMY, memory=4 * PAGE))
    run.add(job(backend, "a", 9))
    large = run.add(job(backend, "b" * 3 * PAGE + "b", 1))
    for number in range(12):
        run.add(job(backend, f"{number}", 9))
        run.step()
    assert run.events[large]


@everywhere
def test_models_hand_the_memory_to_each_other_and_leave_none_behind(tiny, on):
    backends = [load(tiny(family), on=on) for family in ("llama", "gemma3", "gpt2", "t5")]
    run = Run(replace(ROOMY, memory=max(cache_bytes(backend, 400) for backend in backends)))
    jobs = [
        job(backend, random_tokens(300, seed), 2, logprobs=0, exact=True)
        for seed in range(2)
        for backend in backends
    ]
    assert list(map(substance, run.all(*jobs))) == [substance(alone(each)) for each in jobs]
    for backend in backends:
        run.scheduler.forget(backend)
    assert (run.pool.held_bytes, len(run.scheduler.memory.index)) == (0, 0)


@everywhere
def test_sharing_one_token_with_a_long_conversation_on_the_fallback_costs_neither(tiny, on):
    backend = load(tiny("gpt2"), on=on)
    run = Run(replace(ROOMY, memory=cache_bytes(backend, 450) + cache_bytes(backend, 80)))
    long = run.add(job(backend, [7, *random_tokens(400)], 30))
    for _ in range(4):
        run.step()
    chat = run.add(job(backend, [7] + [260] * 70, 1))
    run.step()
    run.step()
    assert run.reply(chat).cached_tokens == 1
    run.finish()
    assert run.all(job(backend, [*long.tokens, 9], 1))[0].cached_tokens == 430


def test_a_state_that_cannot_rewind_is_not_copied_to_go_on_from_its_end(tiny, monkeypatch):
    backend, run, prompt = load(tiny("olmo3")), Run(), random_tokens(130)
    made = copies(run, backend, monkeypatch)
    (reply,) = run.all(job(backend, prompt, 5))
    made.clear()
    (second,) = run.all(job(backend, [*prompt, *(t.sampled.token for t in reply.tokens), 7], 5))
    assert (second.cached_tokens, made) == (134, [])


def test_a_draft_models_cache_keeps_no_choice_waiting(tiny, monkeypatch):
    backend, draft_model = load(tiny("llama")), load(tiny("llama"))
    run = Run(replace(ROOMY, memory=(7 + 16 + 1) * cache_bytes(backend, PAGE)))
    first = job(backend, random_tokens(7 * PAGE + 9), 6, drafts=True, draft_model=draft_model)
    seen = passes(backend, monkeypatch)
    for choice in range(16):
        run.add(replace(first, choice_index=choice), request="one")
    run.finish()
    assert max(map(len, seen)) == 16


def test_a_draft_models_cache_gives_way_to_a_request(tiny):
    backend, draft_model = load(tiny("llama")), load(tiny("llama"))
    run = Run(replace(ROOMY, memory=10 * cache_bytes(backend, PAGE)))
    plain = job(backend, random_tokens(200), 40, Sampling(), logprobs=0)
    drafting = run.add(replace(plain, drafts=True, draft_model=draft_model))
    while not drafting.draft_cache_bytes:
        run.step()
    other = run.add(job(backend, random_tokens(300, seed=1), 1))
    run.step()
    assert (bool(other.cache), drafting.draft_cache_bytes) == (True, 0)
    run.finish()
    assert substance(run.reply(drafting)) == substance(alone(plain))


def test_choices_run_while_their_prompt_is_in_memory_though_other_requests_wait():
    backend, run = ScriptedBackend("x" * 10), Run(replace(ROOMY, memory=16 * PAGE))
    for number in range(8):
        first = job(backend, str(number) * 300, 10)
        for choice in range(4):
            run.add(replace(first, choice_index=choice), request=str(number))
    run.finish()
    fed = sum(len(tokens) for step in backend.steps for _, tokens in step)
    assert fed < 1.5 * 8 * (300 + 4 * 10)
