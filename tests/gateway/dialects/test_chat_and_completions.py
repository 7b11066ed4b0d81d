"""Each field is honoured or refused."""

import json

import pytest

from gateway.vocabulary import Vocabulary
from tests.support.checkpoints import END, SPECIALS, START, byte_tokenizer
from tests.support.scripted import NAMED, ScriptedBackend, scripted_model
from tests.support.servers import events, first_choice, refusal, serve_models, user

IMAGE = [{"type": "image_url", "image_url": {"url": "data:,"}}]
FILL_IN = ["<fim_prefix>", "<fim_suffix>", "<fim_middle>"]


@pytest.fixture(scope="module")
def coder():
    vocabulary = Vocabulary(byte_tokenizer(SPECIALS + FILL_IN), NAMED, {END})
    return scripted_model(ScriptedBackend([97, START, 98]), "coder", vocabulary=vocabulary)


@pytest.fixture(scope="module")
def client(coder):
    with serve_models(scripted_model(ScriptedBackend(context=64)), coder) as client:
        yield client


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"messages": []}, "messages"),
        ({"messages": None}, "messages"),
        ({"messages": ["hello"]}, "messages[0]"),
        ({"messages": [{"role": "robot", "content": ""}]}, "messages[0].role"),
        ({"messages": [{"role": "user"}]}, "messages[0].content"),
        ({"messages": user(IMAGE)}, "messages[0].content[0].type"),
        ({"temperature": -1}, "temperature"),
        ({"temperature": "0.5"}, "temperature"),
        ({"temperature": True}, "temperature"),
        ({"temperature": 10**400}, "temperature"),
        ({"top_p": 1.5}, "top_p"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"max_completion_tokens": 1.5}, "max_completion_tokens"),
        ({"n": 0}, "n"),
        ({"seed": 2**70}, "seed"),
        ({"stop": [1]}, "stop[0]"),
        ({"repeat_penalty": 0}, "repeat_penalty"),
        ({"logit_bias": {"271": 1}}, "logit_bias"),
        ({"logit_bias": {"²": 1}}, "logit_bias"),
        ({"logit_bias": {"5": 101}}, "logit_bias.5"),
        ({"top_logprobs": 2}, "top_logprobs"),
        ({"logprobs": True, "top_logprobs": 21}, "top_logprobs"),
        ({"audio": {"voice": "alloy"}}, "audio"),
        ({"modalities": ["text", "audio"]}, "modalities"),
        ({"web_search_options": {}}, "web_search_options"),
        ({"tools": [{"type": "function", "function": {"name": "a b"}}]}, "tools[0].function.name"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"response_format": {"type": "json_schema"}}, "response_format"),
        ({"reasoning_effort": "huge"}, "reasoning_effort"),
        ({"chat_template_kwargs": {"messages": []}}, "chat_template_kwargs"),
    ],
)
def test_a_bad_chat_field_is_named_before_any_stream(client, fields, param, stream):
    assert refusal(client.chat(**fields, stream=stream))["param"] == param


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        *(
            ({"prompt": bad}, "prompt")
            for bad in (None, "", [], [[]], [1, "a"], [271], [-1], [True])
        ),
        ({"prompt": [2**80]}, "prompt"),
        ({"max_tokens": -1}, "max_tokens"),
        ({"logprobs": True}, "logprobs"),
        ({"best_of": 2}, "best_of"),
        ({"suffix": "end"}, "suffix"),
    ],
)
def test_a_bad_completion_field_is_named(client, fields, param):
    assert refusal(client.complete(**fields))["param"] == param


@pytest.mark.parametrize(
    "body",
    [b"", b"[]", b'{"prompt": ', b'{"prompt": "\xe9"}', b'{"top_p": NaN}', b"[" * 100_000],
    ids=lambda body: repr(body[:20]),
)  # fmt: skip
def test_a_body_that_is_no_json_object_is_refused(client, body):
    assert "body" in refusal(client.post("/v1/completions", content=body))["message"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("content_type", ["application/x-www-form-urlencoded", "text/plain"])
def test_json_is_read_in_any_unicode_encoding_and_content_type(client, encoding, content_type):
    body = json.dumps({"prompt": "é", "echo": True}, ensure_ascii=False) + "\r\n"
    response = client.post(
        "/v1/completions", content=body.encode(encoding), headers={"Content-Type": content_type}
    )
    assert first_choice(response)["text"] == "éHello there."


def test_null_and_neutral_values_mean_absent(client):
    nulls = dict.fromkeys(
        ["top_p", "stop", "seed", "n", "stream", "stream_options", "tools", "model"]
    )
    neutral = {"tools": [], "tool_choice": "none", "response_format": {"type": "text"}, "stop": ""}
    assert client.said(**nulls) == client.said(**neutral, max_tokens=20.0) == "Hello there."


def test_an_unknown_field_is_logged_once_and_as_text(client, caplog):
    assert client.said(**{"odd\nfield": 1}) == client.said(**{"odd\nfield": 2})
    assert caplog.messages == ["Ignoring the unknown request field 'odd\\nfield'"]


def test_parts_and_the_developer_role_equal_the_plain_form(client):
    def ids(role, content):
        messages = [{"role": role, "content": content}]
        return client.post("/tokenize", json={"messages": messages}).json()["tokens"]

    parts = [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]
    assert ids("developer", parts) == ids("system", "a\nb")


def test_a_final_assistant_message_is_continued(client, coder):
    client.chat([*user("Hi"), {"role": "assistant", "content": "Well,"}], model="coder")
    assert coder.vocabulary.decode(coder.backend.prompts[-1]).endswith("assistant\nWell,")


@pytest.mark.parametrize("field", ["max_tokens", "max_completion_tokens"])
def test_both_token_limits_end_with_length(client, field):
    reply = client.chat(**{"max_tokens": None, field: 3}).json()
    assert (reply["choices"][0]["finish_reason"], reply["usage"]["completion_tokens"]) == (
        "length",
        3,
    )


@pytest.mark.parametrize("stream", [False, True])
def test_a_prompt_over_the_context_is_refused_with_both_numbers(client, stream):
    error = refusal(client.complete("a" * 70, stream=stream))
    assert error["code"] == "context_length_exceeded"
    assert "64 tokens" in error["message"]
    assert "70 tokens" in error["message"]


def test_a_reply_may_run_to_the_end_of_the_context(client):
    for response in (
        client.complete(max_tokens=10**9, ignore_eos=True),
        client.chat(max_tokens=None, ignore_eos=True),
    ):
        assert first_choice(response)["finish_reason"] == "length"
        assert response.json()["usage"]["total_tokens"] == 64


def test_completions_stop_at_sixteen_tokens_by_default(client):
    assert client.complete(ignore_eos=True).json()["usage"]["completion_tokens"] == 16


def test_a_bias_steers_the_reply(client):
    assert client.text(logit_bias={str(ord("z")): 100}, max_tokens=2) == "zz"


def test_a_special_token_can_be_a_stop(client):
    assert (client.text(model="coder"), client.text(model="coder", stop="<|start|>")) == ("ab", "a")


def test_a_suffix_uses_the_models_fill_in_tokens(client, coder):
    client.text("a", suffix="b", model="coder")
    assert coder.backend.prompts[-1] == [259, 97, 260, 98, 261]


def test_batched_prompts_give_n_choices_each_in_order(client):
    reply = client.complete(["a", [98, 99]] * 20, n=2, echo=True, max_tokens=1).json()
    assert [(c["index"], c["text"]) for c in reply["choices"]] == list(
        enumerate(["aH", "aH", "bcH", "bcH"] * 20)
    )
    assert (reply["usage"]["prompt_tokens"], reply["usage"]["completion_tokens"]) == (60, 80)


@pytest.mark.parametrize("prompt", ["aé", list("aé".encode())])
def test_echoed_logprobs_cover_the_prompt_and_the_reply(client, prompt):
    logprobs = first_choice(client.complete(prompt, echo=True, logprobs=1, max_tokens=2))[
        "logprobs"
    ]
    assert logprobs["tokens"] == ["a", "bytes:\\xc3", "bytes:\\xa9", "H", "e"]
    assert logprobs["text_offset"] == [0, 1, 1, 2, 3]
    assert logprobs["token_logprobs"] == [None, -50, -50, 0, 0]
    assert logprobs["top_logprobs"][:2] == [None, {"<|end|>": 0, "bytes:\\xc3": -50}]


def test_an_end_token_has_a_logprob_entry_in_completions_but_not_in_chat(client):
    assert first_choice(client.complete(logprobs=0))["logprobs"]["tokens"][-1] == "<|end|>"
    entries = first_choice(client.chat(logprobs=True))["logprobs"]["content"]
    assert bytes(byte for entry in entries for byte in entry["bytes"]) == b"Hello there."


def test_a_chat_stream_has_the_role_once_then_content_then_the_finish(client):
    response = client.chat(stream=True, max_tokens=2)
    chunks = events(response)
    assert [(c["choices"][0]["delta"], c["choices"][0]["finish_reason"]) for c in chunks] == [
        ({"role": "assistant", "content": ""}, None),
        ({"content": "H"}, None),
        ({"content": "e"}, None),
        ({}, "length"),
    ]
    assert len({(c["id"], c["created"], c["model"]) for c in chunks}) == 1
    assert b"\r" not in response.content


def test_usage_comes_last_and_only_when_asked(client):
    assert not any("usage" in chunk for chunk in events(client.chat(stream=True)))
    *chunks, last = events(client.chat(stream=True, stream_options={"include_usage": True}))
    assert all(chunk["usage"] is None for chunk in chunks)
    assert (last["choices"], last["usage"]["completion_tokens"]) == ([], 13)


def test_continuous_usage_counts_up(client):
    options = {"continuous_usage_stats": True}
    chunks = events(client.complete(stream=True, max_tokens=3, stream_options=options))
    assert [chunk["usage"]["completion_tokens"] for chunk in chunks] == [1, 2, 3]


@pytest.mark.parametrize("base", ["/v1", ""])
def test_the_openai_routes_answer_with_and_without_v1(client, base):
    assert [m["id"] for m in client.get(f"{base}/models").json()["data"]] == [
        "acme/Scripted",
        "coder",
    ]
    assert client.get(f"{base}/models/acme/Scripted").json()["id"] == "acme/Scripted"
    reply = client.post(f"{base}/chat/completions", json={"model": "gpt-4o", "messages": user("a")})
    assert reply.json()["model"] == "acme/Scripted"
    assert client.post(f"{base}/completions", json={"prompt": "a"}).status_code == 200


def test_unknown_models_routes_and_methods_get_openais_error_shape(client):
    assert refusal(client.chat(model="other"), 404)["code"] == "model_not_found"
    assert "/v1/audio" in refusal(client.get("/v1/audio"), 404)["message"]
    assert "GET" in refusal(client.get("/v1/completions"), 405)["message"]


def test_tokenize_and_detokenize_are_inverses(client):
    ids = client.post("/tokenize", json={"prompt": "é<|end|>"}).json()["tokens"]
    assert ids == [0xC3, 0xA9, END]
    assert client.post("/detokenize", json={"tokens": ids}).json() == {"prompt": "é<|end|>"}
    assert refusal(client.post("/detokenize", json={"tokens": [-1]}))["param"] == "tokens"
    assert client.get("/tokenizer_info").json()["eos_token"] == "<|end|>"
