"""Grammars, on a model with random weights: whatever is valid came from the grammar."""

import json
import re
import threading

import jsonschema
import pytest

from gateway.catalog.catalog import load_catalog
from gateway.engine.constraint import Constraint
from gateway.settings import Settings
from tests.support.hardware import BACKENDS, flags_for
from tests.support.scripted import ScriptedBackend, scripted_model
from tests.support.servers import (
    events,
    first_choice,
    refusal,
    serve_catalog,
    serve_models,
    wait_until,
)
from tests.support.templates import real_template

SCHEMA = {
    "type": "object",
    "properties": {
        "code": {"type": "string", "pattern": "^[A-C]{2}$"},
        "parts": {"type": "array", "items": {"$ref": "#/$defs/n"}, "minItems": 1, "maxItems": 2},
    },
    "required": ["code", "parts"],
    "additionalProperties": False,
    "$defs": {"n": {"type": "integer", "minimum": 7, "maximum": 12}},
}
UNLIKE = {"properties": {"a": {"not": {"pattern": "^x"}}}}
TOOL = {"type": "function", "function": {"name": "order", "parameters": SCHEMA}}


def shaped(schema, **options):
    named = {"name": "x", "schema": schema, **options}
    return {"response_format": {"type": "json_schema", "json_schema": named}}


@pytest.fixture(scope="module", params=BACKENDS)
def client(request, tiny):
    settings = Settings(**flags_for(request.param))
    with serve_catalog(load_catalog([str(tiny("phi4mini"))], settings)) as client:
        yield client


def test_a_schema_holds_for_any_draw(client):
    reply = client.chat(**shaped(SCHEMA), temperature=2, n=4, max_tokens=80).json()
    for choice in reply["choices"]:
        assert choice["finish_reason"] == "stop"
        jsonschema.validate(json.loads(choice["message"]["content"]), SCHEMA)


@pytest.mark.parametrize(
    ("fields", "pattern"),
    [
        ({"regex": r"\d{3}/é"}, r"\d{3}/é"),
        ({"choice": ["yes", 'n"o']}, 'yes|n"o'),
        ({"grammar": 'start: "a" ("b" | "c")'}, "a[bc]"),
        ({"grammar": 'root ::= "x" [0-9]'}, r"x\d"),
    ],
)
def test_the_extras_hold_in_chat_and_in_completions(client, fields, pattern):
    assert re.fullmatch(pattern, client.said(**fields, temperature=1))
    assert re.fullmatch(pattern, client.text(**fields, temperature=1))


def test_a_named_tool_gets_exactly_one_valid_call_streamed_in_pieces(client):
    named = {"type": "function", "function": {"name": "order"}}
    # Any draw must end by itself. A random one may fill each of 30 gaps with 34 blanks.
    chunks = events(
        client.chat(tools=[TOOL], tool_choice=named, temperature=1, max_tokens=1200, stream=True)
    )
    first, *rest = [
        call for chunk in chunks for call in chunk["choices"][0]["delta"].get("tool_calls", ())
    ]
    assert (first["index"], first["type"], first["function"]) == (
        0,
        "function",
        {"name": "order", "arguments": ""},
    )
    assert len(rest) > 5
    assert all(call.keys() == {"index", "function"} and call["index"] == 0 for call in rest)
    jsonschema.validate(json.loads("".join(call["function"]["arguments"] for call in rest)), SCHEMA)
    assert chunks[-1]["choices"][0]["finish_reason"] == "tool_calls"


@pytest.mark.parametrize(
    ("fields", "param", "named"),
    [
        (
            shaped({"type": "array", "uniqueItems": True}, strict=True),
            "response_format",
            "uniqueItems",
        ),
        (
            shaped({"$ref": "https://schemas.invalid/a"}, strict=True),
            "response_format",
            "schemas.invalid",
        ),
        ({"regex": "("}, "regex", "regex"),
        (
            {"tools": [{"function": {"name": "f", "parameters": UNLIKE, "strict": True}}]},
            "tools",
            "not at '#/properties/a'",
        ),
        ({"tools": [TOOL], "tool_choice": {"function": {"name": "other"}}}, "tool_choice", "other"),
    ],
)
def test_what_cannot_be_enforced_is_refused_by_name(fields, param, named):
    with serve_models(scripted_model()) as client:
        error = refusal(client.chat(**fields))
    assert error["param"] == param
    assert named in error["message"]


def test_the_schema_is_shown_and_its_grammar_starts_after_the_reasoning():
    backend = ScriptedBackend('<think>Not {JSON</think>\n\n{"a": 1}')
    with serve_models(model := scripted_model(backend, template=real_template("qwen3"))) as client:
        message = first_choice(
            client.chat(**shaped({"type": "object", "title": "SHOWN"}), max_tokens=99)
        )["message"]
    assert (message["reasoning_content"], message["content"]) == ("Not {JSON", '{"a": 1}')
    assert "SHOWN" in model.vocabulary.decode(backend.prompts[0])


def test_white_space_cannot_run_on():
    with serve_models(scripted_model()) as client:
        text = client.said(**shaped(SCHEMA), logit_bias={"32": 100, "10": 100}, max_tokens=80)
    jsonschema.validate(json.loads(text), SCHEMA)


def test_a_slow_mask_stalls_nobody_else(monkeypatch):
    release, compute = threading.Event(), Constraint._next_mask
    monkeypatch.setattr(Constraint, "_next_mask", lambda *a: release.wait(30) and compute(*a))
    with (
        serve_models(scripted_model()) as client,
        client.send_and_hold("/v1/completions", {"prompt": "a", "regex": "b"}),
    ):
        wait_until(lambda: client.engine.scheduler.generators)
        assert client.text() == "Hello there."
        assert len(client.engine.scheduler.generators) == 1
        release.set()
