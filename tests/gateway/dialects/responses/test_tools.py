"""A tool that the client runs reaches the model, or is refused."""

import pytest

from tests.support.responses import call_text, function, said
from tests.support.servers import refusal
from tests.support.specification import violations

SEARCH = {"type": "tool_search", "execution": "client"}
PATCH = {"type": "create_file", "path": "a", "diff": "+é"}
FILES = {"type": "namespace", "name": "files", "description": "ABOUT", "tools": [function("look")]}
# The declaration, what the model writes, and what the client must get.
CALLS = {
    "custom": (
        {"type": "custom", "name": "run"},
        call_text("run", input='a "b"\n😀'),
        {"type": "custom_tool_call", "name": "run", "input": 'a "b"\n😀'},
    ),
    "local_shell": (
        {"type": "local_shell"},
        call_text("local_shell", command=["ls"]),
        {"type": "local_shell_call", "action": {"type": "exec", "command": ["ls"], "env": {}}},
    ),
    "shell": (
        {"type": "shell"},
        call_text("shell", commands=["ls"], timeout_ms=5),
        {"action": {"commands": ["ls"], "timeout_ms": 5, "max_output_length": None}},
    ),
    "apply_patch": (
        {"type": "apply_patch"},
        call_text("apply_patch", **PATCH),
        {"type": "apply_patch_call", "operation": PATCH},
    ),
    "tool_search": (
        SEARCH,
        call_text("tool_search", query="saw"),
        {"type": "tool_search_call", "execution": "client", "arguments": {"query": "saw"}},
    ),
    "namespace": (FILES, call_text("files::look"), {"namespace": "files", "name": "look"}),
    "a name like a namespace's": (function("a::b"), call_text("a::b"), {"name": "a::b"}),
}
each_call = pytest.mark.parametrize(("tool", "script", "fields"), CALLS.values(), ids=CALLS)


@each_call
def test_a_call_comes_as_its_tools_own_item_and_can_be_sent_back(api, tool, script, fields):
    (item,) = api.create("Go", script, tools=[tool])["output"]
    assert item == item | fields | {"status": "completed"}

    output = {"type": f"{item['type']}_output", "call_id": item["call_id"], "output": "DONE"}
    api.create([said("user", "Go"), item, output], tools=[tool])
    assert script in api.prompt


@each_call
def test_the_events_of_a_call_fit_the_specification(api, outside_file, tool, script, fields):
    path = outside_file("data/openai-openapi.yaml")
    events = api.events("Go", script, tools=[tool])
    assert events[-1]["response"]["output"] == [events[-2]["item"]]
    for event in events:
        if event["type"].startswith("response.output_item"):
            assert violations(path, "OutputItem", event["item"]) == []


def test_a_custom_tools_input_is_streamed(api):
    events = api.events("Go", call_text("run", input='a "b"'), tools=[CALLS["custom"][0]])
    deltas = [e["delta"] for e in events if e["type"] == "response.custom_tool_call_input.delta"]
    assert ("".join(deltas), events[-3]["input"]) == ('a "b"', 'a "b"')


def test_a_command_that_was_cut_off_cannot_be_run(api):
    script = call_text("shell", commands=["rm -r build/old"])
    limit = script.index("/old")
    (item,) = api.create("Go", script, tools=[{"type": "shell"}], max_output_tokens=limit)["output"]
    assert (item["status"], item["action"]["commands"]) == ("incomplete", [])


@pytest.mark.parametrize("item_type", ["additional_tools", "tool_search_output"])
def test_an_added_tool_can_be_called_in_every_later_turn(api, item_type):
    added = {"type": item_type, "call_id": "c", "tools": [FILES]}
    first = api.create([said("user", "Go"), added, added])
    later = api.create("On", call_text("files::look"), previous_response_id=first["id"])
    assert (later["output"][0]["namespace"], api.prompt.count("ABOUT")) == ("files", 1)


def test_added_tools_count_against_the_limit(api):
    added = {"type": "additional_tools", "tools": [function(f"f{n}") for n in range(513)]}
    assert "--max-tools" in refusal(api.post([added, said("user", "Go")]))["message"]


@pytest.mark.parametrize(
    ("choice", "item_type"),
    [
        ({"type": "apply_patch"}, "apply_patch_call"),
        ({"type": "function", "name": "look"}, "function_call"),
        ({"type": "allowed_tools", "mode": "required", "tools": [{"type": "shell"}]}, "shell_call"),
    ],
)
def test_any_tool_that_the_client_runs_can_be_forced(api, choice, item_type):
    tools = [FILES, {"type": "shell"}, {"type": "apply_patch"}]
    response = api.create(
        tools=tools, tool_choice=choice, reasoning={"effort": "none"}, max_output_tokens=80
    )
    assert [item["type"] for item in response["output"]] == [item_type]


@pytest.mark.parametrize(
    "choice",
    [
        {"type": "mcp", "server_label": "files", "name": "look"},
        {"type": "allowed_tools", "tools": ["look"]},
    ],
)
def test_a_choice_that_names_no_function_is_not_taken_for_another(api, choice):
    reply = api.post(tools=[function("look")], tool_choice=choice, max_output_tokens=1)
    assert refusal(reply)["param"].startswith("tool_choice")


def test_a_tool_whose_type_is_null_is_a_function(api):
    response = api.create("Go", call_text("look"), tools=[{"type": None, "name": "look"}])
    assert response["output"][0]["type"] == "function_call"
    assert response["tools"][0]["type"] == "function"


def test_max_tool_calls_is_not_exceeded(api):
    script = "\n".join([call_text("look")] * 3)
    assert len(api.create("Go", script, tools=[function("look")])["output"]) == 3
    assert len(api.create("Go", script, tools=[function("look")], max_tool_calls=2)["output"]) == 1


@pytest.mark.parametrize(
    "tool", [{"type": "web_search"}, {"type": "shell", "environment": {"type": "container_auto"}}]
)
def test_a_hosted_tool_is_named_in_a_warning(api, tool):
    (warning,) = api.create(tools=[tool])["warnings"]
    assert f"tools[0] ('{tool['type']}'" in warning
    assert "<tools>" not in api.prompt


@pytest.mark.parametrize("tool", [{"type": "computer"}, {"type": "video", "execution": "client"}])
def test_a_client_tool_that_no_model_here_can_use_is_refused(api, tool):
    assert refusal(api.post(tools=[tool]))["param"] == "tools[0].type"


@pytest.mark.parametrize("strict", [False, True])
def test_only_a_strict_schema_is_refused_for_what_cannot_be_enforced(api, strict):
    schema = {"type": "object", "properties": {"a": {"type": "string", "pattern": "^(?!-)\\w+$"}}}
    tool = function("look", parameters=schema, strict=strict)
    text = {"format": {"type": "json_schema", "name": "a", "schema": schema, "strict": strict}}
    for fields in ({"tools": [tool]}, {"tools": [FILES | {"tools": [tool]}]}, {"text": text}):
        reply = api.post(max_output_tokens=1, **fields)
        assert reply.status_code == (400 if strict else 200)
        assert "pattern" in str(reply.json()["error" if strict else "warnings"])
