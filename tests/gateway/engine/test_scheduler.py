import weakref
from dataclasses import replace

from backends.cache.kinds import PAGE
from gateway.engine.job import Sampling
from gateway.errors import GenerationError
from tests.support.checkpoints import END
from tests.support.engines import ROOMY, Run, job
from tests.support.scripted import POISON, ScriptedBackend


def sizes(step):
    return [len(tokens) for _, tokens in step]


def test_a_stream_advances_in_every_step_while_a_long_prompt_is_read():
    backend, run = ScriptedBackend(), Run(replace(ROOMY, step_tokens=40))
    run.add(job(backend, "a"))
    run.add(job(backend, "b" * 25, max_tokens=1))
    run.finish()
    assert [sizes(step) for step in backend.steps[:4]] == [[1, 10], [1, 10], [1, 5], [1]]


def test_a_short_prompt_does_not_wait_for_a_long_one():
    backend, run = ScriptedBackend(), Run(replace(ROOMY, step_tokens=10))
    run.add(job(backend, "a" * 400))
    short = run.add(job(backend, "bbb"))
    run.step()
    run.step()
    assert run.events[short]


def test_a_cancelled_request_is_not_fed_again_and_frees_its_cache():
    backend, run = ScriptedBackend(), Run(replace(ROOMY, max_running=1))
    running, queued = run.add(job(backend, "a")), run.add(job(backend, "b"))
    run.step()
    cache = weakref.ref(running.cache)
    running.cancelled = queued.cancelled = True
    run.step()
    assert (len(backend.steps), run.scheduler.generators, cache()) == (1, [], None)
    assert run.pool.leased_bytes == 0


def test_only_the_request_at_fault_fails():
    backend = ScriptedBackend("Fine.")
    good, bad, other = Run().all(
        job(backend, "ab", 5), job(backend, [1, POISON]), job(backend, "c", 5)
    )
    assert (good.text, other.text) == ("Fine.", "Fine.")
    assert isinstance(bad, GenerationError)
    assert "poisoned" in str(bad)


def test_short_memory_makes_the_newest_wait_and_nothing_is_lost():
    backend = ScriptedBackend("x" * 3 * PAGE)
    run = Run(replace(ROOMY, memory=5 * PAGE))
    run.all(job(backend, "z" * 3 * PAGE, max_tokens=1))  # a cached prefix, which must give way too
    (store,) = run.scheduler.memory._stores[backend]
    generators = [run.add(job(backend, letter * PAGE, max_tokens=3 * PAGE)) for letter in "abc"]
    while run.scheduler.generators:
        run.step()
        assert len(store.pages) <= 5
    assert [run.reply(generator).text for generator in generators] == ["x" * 3 * PAGE] * 3
    assert len(backend.prompts) > 4, "nobody had to give up a cache"


def test_a_request_that_can_never_fit_fails_rather_than_waits():
    (reply,) = Run(replace(ROOMY, memory=PAGE)).all(job(ScriptedBackend(), "a" * (PAGE + 1)))
    assert isinstance(reply, GenerationError)


def test_the_choices_of_a_request_read_their_prompt_once():
    backend = ScriptedBackend()
    first = job(backend, "a" * 100, max_tokens=1)
    Run().all(*(replace(first, choice_index=choice) for choice in range(3)))
    assert sum(sum(sizes(step)) for step in backend.steps) == 102


def test_a_next_turn_reuses_the_prompt_and_the_reply():
    backend, run = ScriptedBackend("Hello"), Run()
    run.all(job(backend, "abc", end_ids={END}))
    assert run.all(job(backend, "abcHello, again"))[0].cached_tokens == 8


def test_prefixes_are_private_to_their_tenant_and_skipped_by_scoring():
    backend, run = ScriptedBackend(), Run()
    run.all(job(backend, "abcdef", tenant="one"))
    assert run.all(job(backend, "abcdef", tenant="two"))[0].cached_tokens == 0
    assert run.all(job(backend, "abcdef", tenant="one"))[0].cached_tokens == 5
    (scored,) = run.all(job(backend, "abcdef", tenant="one", logprobs=0, scores_prompt=True))
    assert (scored.cached_tokens, len(scored.prompt_scores)) == (0, 5)


def test_the_prefix_cache_drops_the_least_recently_used_to_stay_in_bounds():
    backend, run = ScriptedBackend(), Run(replace(ROOMY, memory=2 * PAGE))

    def cached(letter):
        return run.all(job(backend, letter * 10, max_tokens=1))[0].cached_tokens

    assert [cached(letter) for letter in "abacab"] == [0, 0, 9, 0, 9, 0]
    assert run.pool.idle_bytes == 2 * PAGE


def test_a_seeded_request_runs_alone_in_fixed_chunks_where_batching_could_change_it():
    backend = ScriptedBackend(batch_invariant=False)
    seeded = job(backend, "s" * 150, max_tokens=2, exact=True)
    Run().all(job(backend, "a" * 9), seeded, job(backend, "b" * 9))
    steps = [step for step in backend.steps if any(ord("s") in tokens for _, tokens in step)]
    assert [sizes(step) for step in steps] == [[64], [64], [22]]
    assert [9, 9] in map(sizes, backend.steps)


def test_penalties_count_the_reply_and_only_the_repetition_penalty_counts_the_prompt():
    def text(prompt, **sampling):
        biased = Sampling(temperature=0, logit_bias={ord("z"): 48.5}, **sampling)
        return Run().all(job(ScriptedBackend("aaaa"), prompt, 4, biased))[0].text

    assert text("aaaa", frequency_penalty=1) == "aaza"
    assert text("aaaa", presence_penalty=2) == "azaa"
    assert text("ab", repetition_penalty=2) == "zzzz"
    assert text("ab", repetition_penalty=2, repeat_last_n=1) == "azaz"
