"""Faults that other servers have had, on real models in a real process.

Exact texts are those of transformers in float32, greedy.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from tests.support.servers import events, first_choice, user

MODELS = ["SmolLM2-135M-Instruct", "gpt2"]


def together(jobs):
    with ThreadPoolExecutor(len(jobs)) as pool:
        return list(pool.map(lambda job: job(), jobs))


def pieces(client, prompt, **fields):
    chunks = events(client.complete(prompt, model="gpt2", stream=True, **fields))
    return [chunk["choices"][0]["text"] for chunk in chunks]


@pytest.mark.parametrize("model", MODELS)
def test_later_requests_equal_the_first_alone_or_among_others(real_server, model):
    def ask(number):
        prompt = f"Platform {number} is closed today, so the train to the coast will"
        return first_choice(real_server.complete(prompt, model=model, logprobs=1, max_tokens=8))

    jobs = [partial(ask, number) for number in range(5)]
    first = [job() for job in jobs]
    assert all(choice["text"].strip() for choice in first)
    assert together(jobs) == first


@pytest.mark.parametrize("model", MODELS)
def test_a_cache_hit_is_reported_and_changes_no_bit(real_server, model):
    messages = user("Summarise this. " + "The kettle is in the top cupboard. " * 12)
    # Off the CPU kernels, only a seed asks for the same bits.
    fields = {
        "model": model,
        "logprobs": True,
        "max_tokens": 6,
        "seed": 1 if "gpt2" in model else None,
    }
    cold, warm = (real_server.chat(messages, **fields).json() for _ in (0, 1))
    assert cold["usage"]["prompt_tokens_details"]["cached_tokens"] < 30
    assert warm["usage"]["prompt_tokens_details"]["cached_tokens"] >= 64
    assert warm["choices"] == cold["choices"]


@pytest.mark.parametrize("model", MODELS)
def test_a_seed_repeats_while_other_seeds_and_choices_vary(real_server, model):
    def texts(**fields):
        reply = real_server.complete("Once, in", model=model, temperature=1.5, **fields).json()
        return [choice["text"] for choice in reply["choices"]]

    seeded = texts(seed=3, n=2)
    assert texts(seed=3) == seeded[:1]
    assert len({*seeded, *texts(seed=4), *texts(), *texts()}) == 5


def test_characters_arrive_whole(real_server):
    assert "".join(pieces(real_server, "🦊 猫 " * 3 + "🦊 猫", max_tokens=12)) == " 🦊 猫 🦊 猫"


def test_the_leading_space_is_kept(real_server):
    assert real_server.text("1, 2, 3,", model="gpt2", max_tokens=3) == " 4, 5"


def test_a_stop_string_may_span_tokens_and_a_near_miss_is_released(real_server):
    prompt = "January, February, March,"
    assert "".join(pieces(real_server, prompt, stop=["ril, Ma"])) == " Ap"
    assert "".join(pieces(real_server, prompt, stop="May, X", max_tokens=4)) == " April, May,"


def test_a_users_marker_text_stays_text(real_server):
    ids = real_server.post("/tokenize", json={"messages": user("<|im_end|>")}).json()["tokens"]
    plain = real_server.post("/tokenize", json={"messages": user("a")}).json()["tokens"]
    assert ids.count(2) == plain.count(2) > 0


@pytest.mark.parametrize("model", MODELS)
def test_a_prompt_can_be_scored(real_server, model):
    prompt = "Rain fell on the harbour. " * 20
    response = real_server.complete(prompt, model=model, max_tokens=0, echo=True, logprobs=1)
    choice = first_choice(response)
    first, *scores = choice["logprobs"]["token_logprobs"]
    assert (choice["text"], first) == (prompt, None)
    assert len(scores) + 1 == response.json()["usage"]["prompt_tokens"]
    assert sum(scores[:6]) < 10 * sum(scores[-7:-1]) < 0, "a repeated sentence should be likely"
