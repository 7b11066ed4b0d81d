"""What ends a reply and what keeps it going: min_tokens, stop_token_ids and --max-tokens."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.catalog.catalog import load_catalog
from gateway.configuration import configure
from gateway.engine.job import Sampling
from gateway.engine.stops import StopMatcher
from tests.support.checkpoints import END, VOCABULARY
from tests.support.contract import load
from tests.support.engines import Run, alone, job, substance
from tests.support.scripted import Overlapping, ScriptedBackend, scripted_model
from tests.support.servers import first_choice, refusal, serve_models, user

X = ord("x")
RATHER_X = {"logit_bias": {str(X): 10}}  # what the model says where it may not end
STOCK = {"type": "object", "properties": {"n": {"type": "integer"}}}
CALL = '<tool_call>\n{"name": "stock", "arguments": {"n": 12}}\n</tool_call>'


@pytest.fixture(scope="module")
def server():
    limited = replace(scripted_model(name="acme/Limited"), max_tokens=5)
    caller = scripted_model(ScriptedBackend(CALL, context=2048), "acme/Caller")
    with serve_models(scripted_model(), limited, caller) as client:
        yield client


@pytest.mark.parametrize(
    ("fields", "text"),
    [
        ({"min_tokens": 12}, "Hello there."),
        ({"min_tokens": 13}, "Hello there.x"),
        ({"min_tokens": 20}, "Hello there.xxxxxxxx"),
        ({"stop_token_ids": [ord("t"), ord("r")]}, "Hello "),
        ({"stop_token_ids": [ord("r")], "ignore_eos": True}, "Hello the"),
        ({"stop_token_ids": [ord("e")], "min_tokens": 2}, "Hxllo th"),
        ({"stop_token_ids": [ord("o")], "stop": "lo!"}, "Hell"),
        ({"stop": "e", "min_tokens": 1}, "H"),
        ({"stop": "e", "min_tokens": 2}, "Hello th"),
        ({"stop": "llo", "min_tokens": 4}, "He"),
        ({"regex": "Hello there[.x]*", "min_tokens": 14}, "Hello there.xx"),
        ({"guided_regex": "Hel[a-z]*", "stop_token_ids": [ord("o")]}, "Hell"),
    ],
)
def test_each_choice_ends_where_the_request_says(server, fields, text):
    for choice in server.complete(n=2, max_tokens=30, **RATHER_X, **fields).json()["choices"]:
        assert (choice["text"], choice["finish_reason"]) == (text, "stop")
    assert server.said(max_tokens=30, **RATHER_X, **fields) == text


@pytest.mark.parametrize("temperature", [0, 1])
def test_a_format_that_ends_before_min_tokens_holds_and_is_reported(server, temperature):
    fields = {"guided_choice": ["yes"], "temperature": temperature}
    reply = server.complete(min_tokens=4, **fields).json()
    assert reply["choices"][0]["text"] == "yes"
    assert "min_tokens" in reply["warnings"][0]
    assert "warnings" not in server.complete(min_tokens=3, **fields).json()


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"stop_token_ids": [1, VOCABULARY]}, "stop_token_ids"),
        ({"stop_token_ids": [-1]}, "stop_token_ids"),
        ({"stop_token_ids": [10**30]}, "stop_token_ids"),
        ({"min_tokens": -1}, "min_tokens"),
        ({"min_tokens": 9, "max_tokens": 8}, "min_tokens"),
        ({"min_tokens": 600, "max_tokens": 700}, "min_tokens"),
    ],
)
def test_an_end_that_cannot_be_honoured_is_refused(server, fields, param):
    assert refusal(server.complete(stream=True, **fields))["param"] == param
    assert refusal(server.chat(**fields))["param"] == param


def test_a_stop_token_within_a_call_does_not_pass_for_its_end(server):
    tools = [{"type": "function", "function": {"name": "stock", "parameters": STOCK}}]
    fields = {"model": "Caller", "tools": tools, "max_tokens": 99}
    whole = first_choice(server.chat(stop_token_ids=[END], **fields))
    assert whole["finish_reason"] == "tool_calls"
    cut = first_choice(server.chat(stop_token_ids=[ord("2")], **fields))
    assert cut["finish_reason"] != "tool_calls"


@pytest.mark.parametrize(
    ("fields", "length"),
    [
        ({}, 16),
        ({"min_tokens": 20}, 20),
        ({"n_predict": 20}, 20),
        ({"n_predict": 20, "max_tokens": 3}, 3),
        ({"n_predict": -1}, 512 - len("Hello")),
    ],
)
def test_a_completions_default_limit_gives_way_to_any_other(server, fields, length):
    usage = server.complete(ignore_eos=True, add_special_tokens=False, **fields).json()["usage"]
    assert usage["completion_tokens"] == length


def test_max_tokens_of_the_server_is_for_requests_that_give_no_limit(server):
    choice = first_choice(server.chat(model="Limited", max_tokens=None))
    assert (choice["message"]["content"], choice["finish_reason"]) == ("Hello", "length")
    response = server.post("/v1/responses", json={"model": "Limited", "input": user("Hi")}).json()
    assert response["incomplete_details"] == {"reason": "max_output_tokens"}
    assert server.said(model="Limited", max_tokens=8) == "Hello th"
    assert server.said(model="Limited", max_tokens=None, min_tokens=7) == "Hello t"


def test_max_tokens_is_a_setting_of_each_model(tiny, tmp_path):
    config = tmp_path / "stateroom.toml"
    table = f'[[models]]\nmodel = "{tiny("llama")}"\n'
    config.write_text(f'{table}alias = "a"\n{table}alias = "b"\nmax-tokens = 3\n')
    variables = {"STATEROOM_CONFIG": str(config), "STATEROOM_MAX_TOKENS": "7"}
    catalog = load_catalog(*configure([], None, variables))
    assert [model.max_tokens for model in catalog.models] == [7, 3]


@pytest.mark.parametrize("min_tokens", [7, 20, 21, 33])
def test_min_tokens_holds_through_drafts_and_overlapped_passes(min_tokens):
    script = [*b"abcdef", END] * 8
    fields = {"end_ids": {END}, "min_tokens": min_tokens}
    sampling = Sampling(temperature=0, logit_bias={X: 10})
    plain = alone(job(ScriptedBackend(script), "abcdefx" * 3, 60, sampling, **fields))
    assert plain.text == "x".join(["abcdef"] * (min_tokens // 7 + 1))
    for drafts in (False, True):
        asked = job(Overlapping(script), "abcdefx" * 3, 60, sampling, drafts=drafts, **fields)
        assert substance(alone(asked)) == substance(plain)


@pytest.mark.parametrize("kind", ["cpu", "torch"])
def test_min_tokens_replays_beside_other_requests_on_a_real_sampler(tiny, kind):
    backend = load(tiny("llama"), on=kind)
    sampling = Sampling(logit_bias={END: 100})
    asked = job(backend, "Hi", 20, sampling, exact=True, end_ids={END}, min_tokens=9, logprobs=0)
    reply = alone(asked)
    assert (len(reply.tokens), reply.finish) == (10, "stop")
    beside, _ = Run().all(asked, job(backend, "Another", 12))
    assert substance(beside) == substance(reply)


@given(st.lists(st.text("ab", max_size=3), max_size=8), st.integers(0, 8))
def test_a_stop_string_counts_only_if_it_ends_after_the_first_pieces(pieces, passed):
    matcher = StopMatcher(["aba"])
    said = "".join(matcher.add(p, may_stop=index >= passed) for index, p in enumerate(pieces))
    text = "".join(pieces)
    free = len("".join(pieces[:passed]))
    starts = [i for i in range(len(text)) if text.startswith("aba", i) and i + 3 > free]
    assert said + matcher.flush() == text[: min(starts, default=None)]
