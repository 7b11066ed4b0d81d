"""Whatever a client sends back reaches the model, or is named in a warning."""

import pytest

from tests.support.responses import PICTURE, function, said
from tests.support.servers import refusal

ASK = said("user", "Go")
CALL = {"type": "function_call", "call_id": "c", "name": "look", "arguments": "{}"}


def item(item_type, **fields):
    return {"type": item_type, **fields}


def result(output, item_type="function_call_output", **fields):
    return item(item_type, call_id="c", output=output, **fields)


READ = {
    "refusal": ([said("assistant", [item("refusal", refusal="NO")])], ["NO"]),
    "reasoning text": (
        [item("reasoning", summary=[], content=[item("reasoning_text", text="HM")]), CALL],
        ["<think>\nHM"],
    ),
    "reasoning summary": (
        [item("reasoning", summary=[item("summary_text", text="HM")], content=None), CALL],
        ["<think>\nHM"],
    ),
    "arguments as an object": ([CALL | {"arguments": {"a": 1}}], ['"arguments": {"a": 1}']),
    "a result that is JSON": ([CALL, result({"count": 40})], ['{"count": 40}']),
    "a result with no call": ([result("FOUND")], ["FOUND"]),
    "text between a call and its result": (
        [CALL, said("assistant", "WAIT"), result("FOUND")],
        ["WAIT\n<tool_call>", "FOUND"],
    ),
    "a tool reference": ([CALL, result([item("tool_reference", tool_name="saw")])], ["tool saw"]),
    "a text file": (
        [said("user", [item("input_file", filename="a.txt", file_data="data:text/plain,WORDS")])],
        ["a.txt\nWORDS"],
    ),
    "web search": (
        [item("web_search_call", id="ws", status="completed", action={"query": "OAK"})],
        ['"name": "web_search"', "OAK", "<tool_response>\ncompleted"],
    ),
    "web search with no action": ([item("web_search_call")], ['"name": "web_search"']),
    "file search": (
        [item("file_search_call", id="fs", queries=["OAK"], results=[{"text": "ASH"}])],
        ["OAK", "ASH"],
    ),
    "code": (
        [item("code_interpreter_call", id="ci", code="1+1", outputs=[item("logs", logs="TWO")])],
        ["1+1", "TWO"],
    ),
    "mcp": (
        [item("mcp_call", id="m", server_label="hub", name="find", arguments="{}", error="DOWN")],
        ["hub::find", "DOWN"],
    ),
    "local shell": (
        [
            item("local_shell_call", id="c", action={"type": "exec", "command": ["ls"], "env": {}}),
            item("local_shell_call_output", id="c", output="FILES"),
        ],
        ['"arguments": {"command": ["ls"]}', "FILES"],
    ),
    "shell": (
        [
            item("shell_call", call_id="c", action={"commands": ["ls"], "timeout_ms": None}),
            result([{"stdout": "FILES", "outcome": {"exit_code": 3}}], "shell_call_output"),
        ],
        ['"arguments": {"commands": ["ls"]}', "FILES", '"exit_code": 3'],
    ),
    "patch": (
        [
            item("apply_patch_call", call_id="c", operation={"type": "update_file", "path": "A"}),
            result(None, "apply_patch_call_output", status="failed"),
        ],
        ['{"type": "update_file", "path": "A"}', "<tool_response>\nfailed"],
    ),
    "another agent": ([item("agent_message", author="scout", content="SEEN")], ["scout:\nSEEN"]),
    "the time": ([item("current_time_reminder", current_time="NOON")], ["NOON"]),
}
LEFT_OUT = {
    "a picture in a result": ([CALL, result([PICTURE])], "input[2].output[0]"),
    "an earlier picture": ([said("user", [PICTURE]), said("assistant", "?"), ASK], "input[1]"),
    "a screenshot": (
        [
            item("computer_call", call_id="c", action={"type": "screenshot"}),
            result(PICTURE | {"type": "computer_screenshot"}, "computer_call_output"),
        ],
        "input[2].output",
    ),
    "a drawn picture": ([item("image_generation_call", id="i", result="AA==")], "input[1].result"),
    "encrypted reasoning": ([item("reasoning", summary=[], encrypted_content="AA==")], "input[1]"),
    "a compaction": ([item("compaction", encrypted_content="AA=="), ASK], "input[1]"),
    "an unknown item": ([item("ghost_snapshot", data="AA==")], "input[1] ('ghost_snapshot')"),
    "a lost reference": ([item("item_reference", id="msg_gone"), ASK], "input[1] ('msg_gone')"),
    "a faulty added tool": (
        [item("additional_tools", tools=[function("no spaces")])],
        "input[1].tools[0].name",
    ),
}


@pytest.mark.parametrize(("items", "texts"), READ.values(), ids=READ)
def test_an_item_reaches_the_model(api, items, texts):
    response = api.create([ASK, *items], tools=[function("look")])
    assert [text for text in texts if text not in api.prompt] == []
    assert "warnings" not in response


def test_arguments_that_were_cut_off_reach_the_model_with_a_warning(api):
    items = [ASK, CALL | {"arguments": '["OAK'}, result("x")]
    (warning,) = api.create(items, tools=[function("look")])["warnings"]
    assert "invalid_json" in warning
    assert r'{"invalid_json": "[\"OAK"}' in api.prompt


@pytest.mark.parametrize(("items", "place"), LEFT_OUT.values(), ids=LEFT_OUT)
def test_what_a_model_cannot_read_is_named_in_a_warning(api, items, place):
    (warning,) = api.create([ASK, *items])["warnings"]
    assert place in warning
    assert "AA==" not in api.prompt


@pytest.mark.parametrize(
    ("last", "status", "param"),
    [
        (said("user", [PICTURE]), 400, "input[1].content[0].type"),
        ({"role": "user"}, 400, "input[1]"),
        (said("judge", "Go"), 400, "input[1].role"),
        (item("compaction_trigger"), 400, "input[1]"),
        (item("item_reference", id="msg_gone"), 404, "input[1]"),
    ],
)
def test_a_fault_in_what_was_just_asked_is_refused(api, last, status, param):
    assert refusal(api.post([ASK, last]), status)["param"] == param


def test_a_configuration_update_holds_for_later_replies(api):
    text = {"format": {"type": "json_schema", "schema": {"const": 7}}}
    update = item("configuration_update", reasoning={"effort": "none"}, text=text)
    response = api.create([update, ASK])
    assert response["output"][0]["content"][0]["text"] == "7"
    assert api.prompt.endswith("</think>\n\n")
