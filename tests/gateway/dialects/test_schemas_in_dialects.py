"""Each dialect tells of a loosened schema, refuses a strict one, and marks a call that was cut."""

import json

import pytest

from gateway.requests.plan_chat import CUT_CALL
from tests.support.responses import call_text
from tests.support.schemas import TEXT, fields
from tests.support.scripted import ScriptedBackend, scripted_model
from tests.support.servers import serve_models, user

TAGS = fields(tags={"type": "array", "items": TEXT, "uniqueItems": True})
LOOSENED = "uniqueItems at '#/properties/tags' (a grammar cannot compare items)."
ROUTES = ["/v1/chat/completions", "/v1/responses", "/v1/messages", "/api/chat"]

each_route = pytest.mark.parametrize("route", ROUTES)
whole_and_streamed = pytest.mark.parametrize("stream", [False, True])


@pytest.fixture(scope="module")
def server():
    backend = ScriptedBackend(call_text("label", tags=["new", "used"]), context=2048)
    with serve_models(scripted_model(backend)) as client:
        yield client


def body_for(route, stop=(), **tool_fields):
    function = {"name": "label", "parameters": TAGS, **tool_fields}
    body = {"model": "default", "messages": user("Go"), "temperature": 0, "max_tokens": 99}
    match route:
        case "/v1/responses":
            return {"input": "Go", "temperature": 0, "tools": [{"type": "function", **function}]}
        case "/v1/messages":
            tool = {"name": "label", "input_schema": TAGS, **tool_fields}
            return body | {"tools": [tool], "stop_sequences": list(stop)}
        case "/api/chat":
            options = {"temperature": 0, "stop": list(stop)}
            body = {"model": "default", "messages": user("Go"), "options": options}
        case _:
            body["stop"] = list(stop)
    return body | {"tools": [{"type": "function", "function": function}]}


def objects_in(reply):
    """The whole reply, or each event of its stream."""
    assert reply.status_code == 200, reply.text
    lines = [line.removeprefix("data: ") for line in reply.text.split("\n")]
    objects = [json.loads(line) for line in lines if line.startswith("{")]
    return [each.get("response", each) for each in objects]


def last_warnings(reply):
    return [each["warnings"] for each in objects_in(reply) if "warnings" in each][-1]


@each_route
@whole_and_streamed
def test_a_loosened_tool_is_named_in_the_warnings(server, route, stream):
    reply = server.post(route, json=body_for(route) | {"stream": stream})
    assert last_warnings(reply) == [f"Not enforced in the schema of the tool label: {LOOSENED}"]


@pytest.mark.parametrize("route", ROUTES[:3])  # Ollama has no strict tools
@whole_and_streamed
def test_a_strict_tool_is_refused_before_the_reply_begins(server, route, stream):
    reply = server.post(route, json=body_for(route, strict=True) | {"stream": stream})
    assert reply.status_code == 400
    message = reply.json()["error"]["message"]
    assert message == f"The strict schema of the tool label cannot be enforced: {LOOSENED}"


@pytest.mark.parametrize(
    ("route", "reason"),
    [
        ("/v1/chat/completions", '"finish_reason":"length"'),
        ("/v1/messages", '"stop_reason":"max_tokens"'),
        ("/api/chat", '"done_reason":"length"'),
    ],
)
@whole_and_streamed
def test_a_stop_string_within_a_call_ends_the_reply_as_cut_off(server, route, reason, stream):
    reply = server.post(route, json=body_for(route, stop=["used"]) | {"stream": stream})
    assert CUT_CALL in last_warnings(reply)
    assert reason in reply.text.replace(": ", ":")


def test_a_stop_string_after_the_arguments_leaves_the_call_whole(server):
    route = "/v1/chat/completions"
    (reply,) = objects_in(server.post(route, json=body_for(route, stop=["</tool_call>"])))
    (choice,) = reply["choices"]
    (call,) = choice["message"]["tool_calls"]
    assert json.loads(call["function"]["arguments"]) == {"tags": ["new", "used"]}
    assert choice["finish_reason"] != "length"
    assert CUT_CALL not in reply["warnings"]
