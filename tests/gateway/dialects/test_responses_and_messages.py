"""The Responses and Anthropic dialects, through their SDKs, on a model that reasons and calls."""

import json

import anthropic
import openai
import pytest

from tests.support.scripted import POISON, ScriptedBackend, scripted_model
from tests.support.servers import refusal, serve_models, user
from tests.support.specification import violations
from tests.support.templates import real_template

PARAMETERS = {"type": "object", "properties": {"input": {"type": "string"}}}
CALL = '<tool_call>\n{"name": "%s", "arguments": {"input": "é"}}\n</tool_call>'
SCRIPT = "<think>Hm.</think>\n\nOne moment.\n" + "\n".join([CALL % "look"] * 2)
FUNCTION = {"type": "function", "name": "look", "parameters": PARAMETERS, "strict": False}
ASK = {"model": "default", "input": "Go", "tools": [FUNCTION]}
MESSAGE = {
    "model": "claude-x",
    "max_tokens": 500,
    "messages": user("Go"),
    "tools": [{"name": "look", "input_schema": PARAMETERS}],
}


@pytest.fixture(scope="module")
def model():
    return scripted_model(ScriptedBackend(SCRIPT, context=4000), template=real_template("qwen3"))


@pytest.fixture(scope="module")
def client(model):
    others = {"broken": [97, POISON], "spaced": CALL % "files::look", "plain": "Hello there."}
    scripted = (
        scripted_model(ScriptedBackend(script, 4000), name) for name, script in others.items()
    )
    with serve_models(model, *scripted) as client:
        yield client


@pytest.fixture
def sdk(client):
    with openai.OpenAI(base_url=f"{client.url}/v1", api_key="none") as sdk:
        yield sdk


@pytest.fixture
def claude(client):
    with anthropic.Anthropic(base_url=client.url, api_key="none") as sdk:
        yield sdk


def last_prompt(model):
    return model.vocabulary.decode(model.backend.prompts[-1])


def test_a_streamed_response_has_its_events_in_order(sdk):
    with sdk.responses.stream(**ASK) as stream:
        events, final = list(stream), stream.get_final_response()
    kinds = [event.type.removeprefix("response.") for event in events]
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert (kinds[:4], kinds[-2:]) == (
        ["created", "in_progress", "output_item.added", "content_part.added"],
        ["output_item.done", "completed"],
    )
    assert [item.type for item in final.output] == [
        "reasoning",
        "message",
        "function_call",
        "function_call",
    ]
    assert (final.output_text, final.output[2].arguments) == ("One moment.", '{"input": "é"}')
    assert [e.item.id for e in events if e.type.endswith("output_item.done")] == [
        item.id for item in final.output
    ]


def test_responses_and_their_events_fit_the_specification(client, outside_file):
    path = outside_file("data/openai-openapi.yaml")
    assert violations(path, "Response", client.post("/v1/responses", json=ASK).json()) == []
    lines = client.post("/v1/responses", json=ASK | {"stream": True}).text.split("\n")
    events = {(e := json.loads(line[6:]))["type"]: e for line in lines if line.startswith("data: ")}
    for event in events.values():
        assert violations(path, "ResponseStreamEvent", event) == []


def test_parallel_calls_can_be_forbidden_and_a_cut_response_is_incomplete(sdk):
    assert len(sdk.responses.create(**ASK, parallel_tool_calls=False).output) == 3
    cut = sdk.responses.create(**ASK, max_output_tokens=1)
    assert (cut.status, cut.incomplete_details.reason) == ("incomplete", "max_output_tokens")


def test_a_previous_response_gives_the_prompt_that_its_items_give(sdk, model):
    first = sdk.responses.create(**ASK, instructions="OLD")
    results = [
        {"type": "function_call_output", "call_id": item.call_id, "output": "FOUND"}
        for item in first.output[2:]
    ]
    sdk.responses.create(**ASK | {"input": results}, previous_response_id=first.id)
    chained = last_prompt(model)
    sdk.responses.create(
        **ASK | {"input": [*user("Go"), *(item.to_dict() for item in first.output), *results]}
    )
    assert chained == last_prompt(model)
    assert ("OLD" in chained, chained.count("FOUND"), chained.count('"é"')) == (False, 2, 2)
    assert sdk.responses.retrieve(first.id).output_text == "One moment."


def test_the_store_is_bounded_and_says_when_a_response_is_gone():
    with serve_models(scripted_model(), stored_responses=5000) as client:
        ids = [client.post("/v1/responses", json={"input": "a"}).json()["id"] for _ in range(5)]
        assert client.get(f"/v1/responses/{ids[-1]}").status_code == 200
        gone = client.post("/v1/responses", json={"input": "a", "previous_response_id": ids[0]})
        assert refusal(gone, 404)["param"] == "previous_response_id"


def test_hosted_tools_may_be_declared_but_not_forced_and_custom_ones_work(client):
    tools = [
        {"type": "web_search"},
        {"type": "namespace", "name": "files", "tools": [{"type": "custom", "name": "look"}]},
    ]
    body = {"model": "spaced", "input": "Go", "tools": tools}
    (item,) = client.post("/v1/responses", json=body).json()["output"]
    assert (item["type"], item["namespace"], item["name"], item["input"]) == (
        "custom_tool_call",
        "files",
        "look",
        "é",
    )
    forced = client.post("/v1/responses", json=body | {"tool_choice": {"type": "web_search"}})
    assert refusal(forced)["param"] == "tool_choice"


def test_a_failed_stream_raises_in_both_sdks(sdk, claude):
    with pytest.raises(openai.APIError, match="poisoned"):
        list(sdk.responses.create(model="broken", input="a", stream=True))
    with pytest.raises(anthropic.APIError, match="poisoned"):
        list(claude.messages.create(model="broken", max_tokens=9, messages=user("a"), stream=True))


def test_a_message_is_the_same_whole_and_streamed_and_can_be_sent_back(claude, model):
    with claude.messages.stream(**MESSAGE) as stream:
        streamed = stream.get_final_message()
    for message in (claude.messages.create(**MESSAGE), streamed):
        thought, text, call, _ = message.content
        assert (thought.thinking, text.text, call.input, message.stop_reason) == (
            "Hm.",
            "One moment.",
            {"input": "é"},
            "tool_use",
        )
        assert message.usage.output_tokens == len(SCRIPT.encode()) + 1

    result = {"type": "tool_result", "tool_use_id": call.id, "content": "FOUND"}
    turns = [*user("Go"), {"role": "assistant", "content": streamed.content}, *user([result])]
    usage = claude.messages.create(**MESSAGE | {"messages": turns}).usage
    assert "<tool_response>\nFOUND" in last_prompt(model)
    counted = claude.messages.count_tokens(model="default", messages=turns, tools=MESSAGE["tools"])
    assert counted.input_tokens == usage.input_tokens + usage.cache_read_input_tokens


def test_stop_sequences_formats_and_errors_have_anthropics_shapes(claude):
    plain = {"model": "plain", "max_tokens": 30, "messages": user("a")}
    stopped = claude.messages.create(**plain, stop_sequences=[" the"])
    assert (stopped.content[0].text, stopped.stop_reason, stopped.stop_sequence) == (
        "Hello",
        "stop_sequence",
        " the",
    )
    shape = {"format": {"type": "json_schema", "schema": {"const": [1]}}}
    assert claude.messages.create(**plain, output_config=shape).content[0].text == "[1]"
    with pytest.raises(anthropic.NotFoundError) as refused:
        claude.messages.create(**plain | {"model": "absent"})
    assert (refused.value.body["type"], refused.value.body["error"]["type"]) == (
        "error",
        "not_found_error",
    )
