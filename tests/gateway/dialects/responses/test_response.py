"""The response object: its fields, its logprobs, and its events during a wait."""

import json
from types import SimpleNamespace

import openai
import pytest

from gateway.dialects.openai.responses.logprobs import TextLogprobs
from gateway.reply.blocks import Block
from gateway.requests.events import BlockDelta, MessageDelta, TokenLogprob
from tests.support.responses import call_text, events_in, function
from tests.support.scripted import scripted_model
from tests.support.servers import refusal
from tests.support.waiting import serve_unloaded, shorten_waits

LOGPROBS = {"include": ["message.output_text.logprobs"]}


def bytes_of(logprobs):
    return bytes(byte for entry in logprobs for byte in entry["bytes"])


def test_a_response_and_its_events_fit_open_responses(api):
    types = pytest.importorskip("openresponses_types.types", reason="needs the clients extra")
    fields = {"tools": [function("look")], "top_logprobs": 1}
    events = api.events("Go", f"Wait.{call_text('look')}", **fields)
    for event in events:
        words = event["type"].replace("_", ".").split(".")
        schema = getattr(types, "".join(map(str.title, words)) + "StreamingEvent")
        schema.model_validate_json(json.dumps(event), strict=True)
    types.ResponseResource.model_validate_json(api.post(**fields).text, strict=True)


def test_a_response_repeats_its_settings(api):
    given = {
        "truncation": "auto",
        "presence_penalty": 0.5,
        "frequency_penalty": 0.25,
        "top_logprobs": 1,
        "max_tool_calls": 3,
        "store": False,
        "safety_identifier": "someone",
        "prompt_cache_key": "thread",
        "reasoning": {"effort": "low", "summary": None},
    }
    response = api.create(**given)
    assert response == response | given | {"background": False, "service_tier": "default"}
    assert response["completed_at"] >= response["created_at"]
    assert api.create(max_output_tokens=1)["completed_at"] is None


def test_other_servers_fields_are_honoured_or_refused(api):
    response = api.create(guided_choice=["yes"], reasoning={"effort": "none"})
    assert response["output"][0]["content"][0]["text"] == "yes"
    assert api.create(max_tokens=1)["usage"]["output_tokens"] == 1
    assert refusal(api.post(mirostat=2))["param"] == "mirostat"


@pytest.mark.parametrize(
    "off",
    [
        {"enable_thinking": False},
        {"thinking": {"type": "disabled"}},
        {"reasoning": {"enabled": False}},
    ],
)
def test_other_servers_switches_turn_reasoning_off(api, off):
    api.create(**off)
    assert api.prompt.endswith("<think>\n\n</think>\n\n")


@pytest.mark.parametrize(
    "budget",
    [{"thinking_token_budget": 11}, {"thinking_budget": 11}, {"reasoning": {"max_tokens": 11}}],
)
def test_other_servers_budgets_bound_the_reasoning(api, budget):
    response = api.create("Go", "<think>" + "hm" * 9, **budget)
    assert response["output"][0]["content"][0]["text"] == "hmhm"


def test_a_number_too_large_for_a_float_is_repeated_as_null(api):
    body = '{"input": [{"role": "user", "content": "Go", "n": 1e999}], "metadata": {"n": 1e999}'
    body += ', "max_output_tokens": 1, "temperature": 0, "stream": %s}'
    whole = api.client.post("/v1/responses", content=body % "false").json()
    streamed = events_in(api.client.post("/v1/responses", content=body % "true").text)
    path = f"/v1/responses/{whole['id']}"
    for response in (whole, streamed[-1]["response"], api.client.get(path).json()):
        assert response["metadata"] == {"n": None}
    assert api.client.get(f"{path}/input_items").json()["data"][0]["n"] is None


@pytest.mark.parametrize(
    ("script", "fields"), [("## Hi", {"stop": "# End"}), ("<<b", {"tools": [function("look")]})]
)
def test_text_that_was_held_back_at_the_start_keeps_its_logprobs(api, script, fields):
    (part,) = api.create("Go", script, **LOGPROBS, **fields)["output"][0]["content"]
    assert bytes_of(part["logprobs"]) == script.encode()


def test_logprobs_are_those_of_the_text_alone(api):
    script = f"<think>think</think>\n\nthink é <b\n{call_text('look')}"
    fields = {"tools": [function("look")], "top_logprobs": 2, **LOGPROBS}
    (part,) = api.create("Go", script, **fields)["output"][1]["content"]
    assert bytes_of(part["logprobs"]) == part["text"].encode() == "think é <b".encode()
    assert {len(entry["top_logprobs"]) for entry in part["logprobs"]} == {2}

    events = api.events("Go", script, **fields)
    deltas = [event for event in events if event["type"] == "response.output_text.delta"]
    assert all(bytes_of(event["logprobs"]) == event["delta"].encode() for event in deltas)
    assert events[-1]["response"]["output"][1]["content"] == [part]
    assert api.create()["output"][0]["content"][0]["logprobs"] == []


@pytest.mark.parametrize("script", [b"a\xffb", b"\xe2\x82a", b"a\xe2\x82"])
def test_bytes_that_are_no_character_keep_their_logprobs(api, script):
    (part,) = api.create("Go", script, **LOGPROBS)["output"][0]["content"]
    assert bytes_of(part["logprobs"]) == script


def test_one_step_may_hold_the_tokens_of_several_items():
    pieces = [b"Hi", b"</think>", b"\n", b" Hi", b" you", b"\n", b"<tool_call>"]
    logprobs = TextLogprobs(SimpleNamespace(piece=pieces.__getitem__))
    tokens = [TokenLogprob(token, -1.0, (), 0) for token in range(len(pieces))]
    logprobs.add(MessageDelta(0, [], tokens, None, None))
    entries = logprobs.take(BlockDelta(Block("content", 1), "Hi you"))
    assert bytes_of(entry() for entry in entries) == b" Hi you"


def test_a_stream_has_events_while_its_model_loads(monkeypatch):
    shorten_waits(monkeypatch)
    with (
        serve_unloaded(scripted_model()) as client,
        openai.OpenAI(base_url=f"{client.url}/v1", api_key="none") as sdk,
        sdk.responses.stream(model="default", input="Go") as stream,
    ):
        events = [next(stream) for _ in range(3)]
        client.loader.gate.set()
        events += stream
        assert stream.get_final_response().output_text == "Hello there."
    kinds = [event.type.removeprefix("response.") for event in events]
    assert kinds[:3] == ["created", "in_progress", "in_progress"]
    assert kinds.count("created") == 1
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert len({event.response.id for event in events if hasattr(event, "response")}) == 1


def test_a_refusal_after_the_stream_has_opened_keeps_its_code(monkeypatch):
    shorten_waits(monkeypatch)
    body = {"input": "a" * 600, "stream": True}
    with (
        serve_unloaded(scripted_model()) as client,
        client.stream("POST", "/v1/responses", json=body) as reply,
    ):
        client.loader.gate.set()
        *_, failed, error = events_in(reply.read().decode())
    assert failed["response"]["error"]["code"] == "context_length_exceeded"
    assert (error["error"]["type"], error["error"]["param"]) == ("invalid_request_error", "input")
