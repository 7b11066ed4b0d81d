"""The three failures that this project exists to prevent."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from gateway.catalog.catalog import load_catalog
from gateway.settings import Settings
from tests.support.checkpoints import PHI_SWITCH, reference_logprobs, reference_model
from tests.support.contract import load, random_tokens
from tests.support.engines import Run, job
from tests.support.gguf_files import candle_madlad
from tests.support.hardware import BACKENDS, flags_for
from tests.support.mutants import answer_every_span_as_the_first
from tests.support.servers import first_choice, serve_models

pytestmark = pytest.mark.parametrize("on", BACKENDS)


def served(model, on, **settings):
    settings = Settings(**flags_for(on), dtype="float32", **settings)
    return serve_models(*load_catalog([str(model)], settings).models)


def assert_always_the_first_answer(client, prompts, requests=100, **fields):
    """The first prompt many times in a row, then again among the others."""

    def ask(prompt):
        return first_choice(client.complete(prompt, logprobs=1, seed=1, **fields))

    firsts = [ask(prompt) for prompt in prompts]
    assert len({str(first) for first in firsts}) == len(prompts)
    assert all(first["text"] for first in firsts)
    assert [ask(prompts[0]) for _ in range(requests)] == firsts[:1] * requests
    rounds = requests // len(prompts)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(ask, prompts * rounds)) == firsts * rounds

    # On torch and MLX a seed makes a request run alone, so only these share their passes.
    batched = client.complete(prompts * 4, logprobs=1, **fields).json()["choices"]
    for choice, first in zip(batched, firsts * 4, strict=True):
        assert choice["text"] == first["text"], "a batch changed a reply"
        got, want = (c["logprobs"]["token_logprobs"] for c in (choice, first))
        np.testing.assert_allclose(got, want, atol=1e-3)
    return firsts[0]["text"]


def test_these_tests_see_a_leak_between_the_rows_of_a_batch(tiny, on, monkeypatch):
    answer_every_span_as_the_first(monkeypatch)
    prompts = [random_tokens(10, seed) for seed in (1, 2)]
    with served(tiny("phi4mini"), on) as client, pytest.raises(AssertionError, match="a batch"):
        # With no seeded requests, which would see it first on the CPU kernels.
        assert_always_the_first_answer(client, prompts, requests=0, max_tokens=6, ignore_eos=True)


# A real model is slow on MLX's CPU build. The tiny T5 of the next test gets a hundred in every run.
@pytest.mark.parametrize("requests", [10, pytest.param(100, marks=pytest.mark.exhaustive)])
def test_t5_does_not_fall_silent_after_its_first_request(on, requests):
    prompts = [f"translate English to German: {text}" for text in ("Good morning.", "It rains.")]
    with served("google-t5/t5-small", on) as client:
        assert assert_always_the_first_answer(client, prompts, requests) == "Guten Morgen."


def test_quantised_madlad_does_not_alternate_between_empty_and_right(tiny, tmp_path, on):
    candle_madlad(tiny("madlad"), tmp_path)
    with served(tmp_path, on, weight_file="model-q4k.gguf") as client:
        assert_always_the_first_answer(client, ["<2pt> the model", "<2de> a decoder"], max_tokens=6)


def test_phi_does_not_decay_when_run_again_and_again(tiny, on):
    prompts = [random_tokens(length) for length in (PHI_SWITCH - 3, 10, PHI_SWITCH + 20, 40)]
    with served(tiny("phi4mini"), on) as client:
        assert_always_the_first_answer(client, prompts, max_tokens=6, ignore_eos=True)


@pytest.mark.parametrize("exact", [False, True])
def test_short_long_and_crossing_phi_requests_match_an_uncached_pass_at_every_step(tiny, on, exact):
    backend, reference = load(tiny("phi4mini"), on=on), reference_model(tiny("phi4mini"))
    lengths = (10, PHI_SWITCH - 5, PHI_SWITCH, PHI_SWITCH + 1, PHI_SWITCH + 40)
    jobs = [job(backend, random_tokens(n), 10, logprobs=5, exact=exact) for n in lengths]
    run = Run()
    for asked, reply in zip(jobs * 2, run.all(*jobs) + run.all(*jobs), strict=True):
        tokens = list(asked.prompt)
        for token in reply.tokens:
            ids, logprobs = zip(*token.sampled.alternatives, strict=True)
            want = reference_logprobs(reference, tokens)[-1]
            np.testing.assert_allclose(logprobs, want[list(ids)], atol=2e-4)
            tokens.append(token.sampled.token)
        assert len(tokens) == len(asked.prompt) + 10
