"""Drafts under a grammar."""

import json
import threading
from dataclasses import replace

import pytest

from gateway.engine import constraint
from gateway.engine.constraint import Constraint
from gateway.engine.job import Sampling
from tests.support.checkpoints import END
from tests.support.contract import load, random_tokens
from tests.support.engines import Run, alone, grammar, job, substance
from tests.support.scripted import ScriptedBackend

TEXT = "The quick brown fox jumps over the lazy dog, and then it naps in the warm sun."
FEW_TOKENS = dict.fromkeys(b'abc",', 30.0)  # so that a random model repeats itself
GRAMMARS = {
    "no letter twice": ("regex", "(a[bc]|b[ac]c?){10,}"),
    "json": ("json", {"type": "array", "items": {"enum": ["abc", "acb", "b"]}, "minItems": 12}),
    # llguidance cannot roll such a lexeme back.
    "stop": ("grammar", 'start: (word "!?")+\nword[stop="c"]: /[ab]+/'),
}


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    """On a busy machine a draft's masks may come late."""
    monkeypatch.setattr(constraint, "DRAFT_TIMEOUT", 30)


def constrained(backend, prompt, kind, value, **fields):
    return job(backend, prompt, 200, grammar=grammar(kind, value), end_ids={END}, **fields)


def test_text_that_is_copied_into_a_json_string_takes_few_steps():
    reply = json.dumps(TEXT)
    backend = ScriptedBackend(reply)
    asked = constrained(backend, f"Copy: {TEXT}\n", "json", {"type": "string"}, drafts=True)
    assert alone(asked).text == reply
    assert len(backend.steps) < len(TEXT) / 5


def test_forced_text_is_a_draft_though_it_repeats_nothing():
    text = "abcdefghijklmnopqrstuvwxyz01234"
    backend = ScriptedBackend("?" * 40)
    reply = alone(constrained(backend, "-", "choice", [text], drafts=True))
    assert (reply.text, reply.finish) == (text, "stop")
    assert len(backend.steps) == 3  # the first token, and twice sixteen rows
    assert not any(END in tokens for step in backend.steps for _, tokens in step)


def test_without_drafts_forced_text_takes_a_step_for_each_token():
    backend = ScriptedBackend("?" * 40)
    assert alone(constrained(backend, "-", "choice", ["abcdef"])).text == "abcdef"
    assert len(backend.steps) == 7


def test_a_guess_ends_where_the_grammar_forbids_it():
    backend = ScriptedBackend("one two three, four")
    asked = constrained(backend, "one two three, four\n", "regex", "[a-z ]{19}", drafts=True)
    assert alone(asked).text == alone(replace(asked, drafts=False)).text
    fed = [
        token for step in backend.steps for position, tokens in step if position for token in tokens
    ]
    assert ord(",") not in fed


def replies_with_and_without_drafts(backend, name, sampling, **fields):
    sampling = replace(sampling, logit_bias=FEW_TOKENS)
    plain = constrained(backend, random_tokens(30), *GRAMMARS[name], sampling=sampling, logprobs=2)
    plain = replace(plain, max_tokens=60, min_tokens=40)
    run = Run()
    (drafted,) = run.all(replace(plain, drafts=True, **fields))
    (deltas,) = run.events.values()
    return drafted, alone(plain), len(deltas)


@pytest.mark.parametrize("name", GRAMMARS)
@pytest.mark.parametrize("family", ["llama", "qwen3.5"])
@pytest.mark.parametrize(
    "sampling", [Sampling(temperature=0), Sampling(0.8, frequency_penalty=0.05)]
)
def test_drafts_change_no_bit(tiny, name, family, sampling):
    drafted, plain, steps = replies_with_and_without_drafts(load(tiny(family)), name, sampling)
    assert substance(drafted) == substance(plain)
    assert steps < len(plain.tokens), "no draft was accepted"


@pytest.mark.parametrize("name", GRAMMARS)
def test_a_draft_model_that_knows_no_grammar_changes_no_bit(tiny, name):
    backend = load(tiny("llama"))
    drafted, plain, _ = replies_with_and_without_drafts(
        backend, name, Sampling(), draft_model=backend
    )
    assert substance(drafted) == substance(plain)


def test_each_row_of_a_draft_needs_a_mask_of_its_own(tiny, monkeypatch):
    monkeypatch.setattr(Constraint, "mask_after", lambda self, _: self.mask.result())
    drafted, plain, _ = replies_with_and_without_drafts(load(tiny("llama")), "json", Sampling())
    assert isinstance(drafted, Exception) or substance(drafted) != substance(plain)


def test_a_reply_goes_on_without_a_draft_whose_masks_are_late(monkeypatch):
    release, begun = threading.Event(), []
    monkeypatch.setattr(constraint, "DRAFT_TIMEOUT", 0.001)
    monkeypatch.setattr(constraint._Path, "follow", lambda *_: begun.append(1) or release.wait(30))
    try:
        reply = alone(constrained(ScriptedBackend(TEXT), "-", "choice", [TEXT], drafts=True))
    finally:
        release.set()
    assert reply.text == TEXT
    assert len(begun) == 1


def test_a_fault_of_the_grammar_beyond_a_wrong_guess_fails_nothing(monkeypatch):
    compute = constraint._compute_mask

    def failing_after_x(matcher, vocab_size):
        mask = compute(matcher, vocab_size)
        return None if mask.forced == ord("!") else mask

    monkeypatch.setattr(constraint, "_compute_mask", failing_after_x)
    pattern = "one two (x!|three)"
    asked = constrained(ScriptedBackend("one two three"), "one two x!\n", "regex", pattern)
    assert alone(replace(asked, drafts=True)).text == "one two three"
