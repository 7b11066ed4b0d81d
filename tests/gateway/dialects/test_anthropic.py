"""Anthropic's tools, thinking budget, overflow error and model list, through its SDK."""

import re

import anthropic
import pytest
from anthropic.types import ModelInfo

from tests.support.scripted import ScriptedBackend, scripted_model
from tests.support.servers import serve_models, user
from tests.support.templates import real_template

BASH = {"type": "bash_20250124", "name": "bash"}
SCRIPTS = {
    "calls": '<tool_call>\n{"name": "bash", "arguments": {"command": "ls"}}\n</tool_call>',
    "thinks": "<think>" + "a" * 100,
    "plain": "Fine.",
    "huge": '<tool_call>\n{"name": "add", "arguments": {"n": 1e999}}\n</tool_call>',
}


@pytest.fixture(scope="module")
def models():
    return {
        name: scripted_model(ScriptedBackend(script, 4000), name, real_template("qwen3"))
        for name, script in SCRIPTS.items()
    }


@pytest.fixture(scope="module")
def claude(models):
    with (
        serve_models(*models.values(), max_tools=3) as client,
        anthropic.Anthropic(base_url=client.url, api_key="none") as sdk,
    ):
        yield sdk


def ask(claude, model="plain", **fields):
    return claude.messages.create(model=model, **{"max_tokens": 99, "messages": user("a")} | fields)


def last_prompt(model):
    return model.vocabulary.decode(model.backend.prompts[-1])


def addition(name):
    return {"type": "tool_addition", "tool": {"definition": {"name": name}}}


def test_the_model_can_call_the_clients_shell(claude):
    (call,) = ask(claude, "calls", tools=[BASH]).content
    assert (call.name, call.input) == ("bash", {"command": "ls"})


@pytest.mark.parametrize(
    ("tool_type", "word"),
    [
        ("text_editor_20250124", "undo_edit"),
        ("text_editor_20250728", "insert_text"),
        ("memory_20250818", "/memories"),
        ("wait_20261101", "timeout_seconds"),
    ],
)
def test_a_tool_that_the_client_runs_is_shown_with_its_schema(claude, models, tool_type, word):
    reply = ask(claude, tools=[{"type": tool_type, "name": "its_name"}])
    assert word in last_prompt(models["plain"])
    assert "warnings" not in reply.model_extra


@pytest.mark.parametrize("tool_type", ["computer_20250124", "novelty_20270101"])
def test_a_tool_that_the_model_cannot_use_is_refused(claude, tool_type):
    with pytest.raises(anthropic.BadRequestError, match=rf"tools\[1\].*{tool_type}"):
        ask(claude, tools=[BASH, {"type": tool_type, "name": "other"}])


def test_a_tool_that_a_server_runs_is_left_out_with_a_warning_and_cannot_be_forced(claude):
    tools = [{"type": "web_search_20250305", "name": "web_search"}]
    assert "web_search" in ask(claude, tools=tools).warnings[0]
    with pytest.raises(anthropic.BadRequestError, match="runs no tools"):
        ask(claude, tools=tools, tool_choice={"type": "tool", "name": "web_search"})


def test_messages_add_and_remove_tools_within_the_limit(claude, models):
    changes = [addition("added"), {"type": "tool_removal", "tool": {"name": "bash"}}]
    ask(claude, tools=[BASH], messages=[*user("a"), {"role": "system", "content": changes}])
    prompt = last_prompt(models["plain"])
    assert ('"added"' in prompt, '"bash"' in prompt) == (True, False)
    too_many = {"role": "system", "content": [addition(name) for name in "abcd"]}
    with pytest.raises(anthropic.BadRequestError, match="--max-tools"):
        ask(claude, messages=[*user("a"), too_many])


def test_a_number_that_no_float_holds_is_returned_as_its_text(claude):
    schema = {"type": "object", "properties": {"n": {"type": "number"}}}
    (call,) = ask(claude, "huge", tools=[{"name": "add", "input_schema": schema}]).content
    assert call.input == {"n": "1e999"}


def test_budget_tokens_closes_the_reasoning(claude):
    thought, answer = ask(
        claude, "thinks", thinking={"type": "enabled", "budget_tokens": 20}
    ).content
    assert 0 < len(thought.thinking) <= 20
    assert answer.type == "text"


@pytest.mark.parametrize(
    "field",
    [
        {"context_management": {"edits": [{"type": "clear_tool_uses_20250919"}]}},
        {"output_config": {"task_budget": {"type": "tokens", "total": 9}}},
        {"thinking": {"type": "adaptive", "display": "omitted"}},
    ],
)
def test_a_field_that_is_not_applied_is_named_in_a_warning(claude, field):
    (warning,) = ask(claude, extra_body=field).warnings
    assert warning.startswith(tuple(field))


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("length", [5000, 200_000])
def test_overflow_is_told_in_anthropics_words(claude, length, stream):
    with pytest.raises(anthropic.BadRequestError) as refused:
        ask(claude, messages=user("a" * length), stream=stream)
    said = refused.value.body["error"]["message"]
    tokens = re.match(r"prompt is too long: (\d+) tokens > 4000 maximum", said)[1]
    assert int(tokens) > 5000


def test_the_model_list_has_anthropics_fields_and_pages(claude):
    assert [model.id for model in claude.models.list(limit=2)] == list(SCRIPTS)
    page = claude.models.list(limit=1, before_id="plain")
    assert (page.first_id, page.last_id, page.has_more) == ("thinks", "thinks", True)
    for model in (page.data[0], claude.models.retrieve("thinks")):
        checked = ModelInfo.model_validate(model.to_dict())
        assert (checked.display_name, checked.max_input_tokens) == ("thinks", 4000)
    for query in ({"limit": 0}, {"after_id": "absent"}):
        with pytest.raises(anthropic.BadRequestError):
            claude.models.list(**query)
