from dataclasses import replace

import pytest

from backends.protocol import LoadError
from gateway.catalog.catalog import load_catalog
from gateway.engine.drafts.ngrams import NgramDrafter
from gateway.engine.job import Sampling
from gateway.settings import Settings
from tests.support.checkpoints import END, PHI_SWITCH
from tests.support.contract import load, random_tokens
from tests.support.engines import Run, alone, job, substance
from tests.support.scripted import ScriptedBackend

TEXT = "The quick brown fox jumps over the lazy dog, and then it naps in the warm sun."
FEW_TOKENS = dict.fromkeys((97, 98, 99), 30.0)  # so that a random model repeats itself


def counting(backend, monkeypatch):
    steps, submit = [], backend.submit
    monkeypatch.setattr(backend, "submit", lambda spans: steps.append(spans) or submit(spans))
    return steps


def drafted(steps):
    """How many guesses were checked. Each has a pick of its own."""
    return sum(max(len(span.row_params) - 1, 0) for spans in steps for span in spans)


def test_copied_text_takes_few_steps():
    backend = ScriptedBackend(TEXT)
    assert alone(job(backend, f"Copy: {TEXT}\n", 200, drafts=True, end_ids={END})).text == TEXT
    assert len(backend.steps) < len(TEXT) / 6


def test_drafts_that_keep_missing_become_rare():
    reply = [token for last in range(100, 200) for token in (1, 2, last)]
    backend = ScriptedBackend(reply)
    alone(job(backend, "x", len(reply), drafts=True))
    drafted = [step for step in backend.steps if len(step[0][1]) > 1]
    assert 0 < len(drafted) < 20


@pytest.mark.parametrize(
    ("fields", "want"),
    [
        ({"stops": ["over"]}, TEXT[:26]),
        ({"max_tokens": 21}, TEXT[:21]),
        ({"end_ids": {106}}, TEXT[:20]),
    ],
)
def test_a_reply_can_end_inside_a_draft(fields, want):
    backend, run = ScriptedBackend(TEXT), Run()
    (reply,) = run.all(replace(job(backend, f"{TEXT}\n", 200, drafts=True), **fields))
    assert reply.text == want
    position, tokens = backend.steps[-1][0]
    assert position + len(tokens) >= len(TEXT) + len(want), "it did not end in a draft"
    assert len(tokens) > 1
    assert run.all(job(backend, f"{TEXT}\n{TEXT}"))[0].cached_tokens <= len(TEXT) + 1 + len(
        reply.tokens
    )


@pytest.mark.parametrize("family", ["llama", "phi4mini", "gemma3", "qwen3.5"])
@pytest.mark.parametrize(
    "sampling",
    [
        Sampling(temperature=0),
        Sampling(temperature=0.5),
        Sampling(0.3, repetition_penalty=1.1, frequency_penalty=0.01),
    ],
)
def test_drafts_change_no_bit_greedy_or_sampled(tiny, monkeypatch, family, sampling):
    backend = load(tiny(family))
    plain = job(
        backend,
        random_tokens(PHI_SWITCH - 30),
        80,
        replace(sampling, logit_bias=FEW_TOKENS),
        logprobs=2,
    )
    want, steps = substance(alone(plain)), counting(backend, monkeypatch)
    assert substance(alone(replace(plain, drafts=True))) == want
    assert drafted(steps) > 0
    assert len(steps) < 75, "no draft was accepted"


@pytest.mark.parametrize(
    ("drafter", "most_steps"), [("llama", 16), ("qwen3", 42), ("gemma3", 42), ("qwen3.5", 42)]
)
def test_a_draft_model_changes_no_bit_whether_good_or_bad(
    tiny, monkeypatch, caplog, drafter, most_steps
):
    backend = load(tiny("llama"))
    plain = job(backend, random_tokens(300), 40, Sampling(), logprobs=2)
    want, steps = substance(alone(plain)), counting(backend, monkeypatch)
    draft_model = load(tiny(drafter))
    draft_steps = counting(draft_model, monkeypatch)
    monkeypatch.setattr(NgramDrafter, "guess", lambda *_: [])
    assert substance(alone(replace(plain, drafts=True, draft_model=draft_model))) == want
    guesses = sum(len(span.row_params) for spans in draft_steps for span in spans)
    assert drafted(steps) == guesses > 5
    assert len(steps) <= most_steps
    assert "draft model failed" not in caplog.text


def test_a_draft_model_must_fit_its_model(tiny):
    def catalog(model, draft):
        return load_catalog([str(model)], Settings(draft_model=str(draft), backend="cpu"))

    assert catalog(tiny("llama"), tiny("qwen3")).models[0].draft_model
    with pytest.raises(LoadError, match="our own decoder for both"):
        catalog(tiny("llama"), tiny("gpt2"))
    with pytest.raises(LoadError, match="different vocabularies"):
        catalog(tiny("llama"), "HuggingFaceTB/SmolLM2-135M-Instruct")
