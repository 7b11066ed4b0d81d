"""Custom tools in chat, whose input is free text."""

import openai
import pytest

from tests.support.scripted import ScriptedBackend, scripted_model
from tests.support.servers import events, serve_models, user
from tests.support.templates import real_template

INPUT = 'say "é"\n'
CUSTOM_CALL = r'{"name": "run", "arguments": {"input": "say \"é\"\n"}}'
FUNCTION_CALL = '{"name": "look", "arguments": {"input": "a"}}'
SCRIPT = "\n".join(f"<tool_call>\n{call}\n</tool_call>" for call in (CUSTOM_CALL, FUNCTION_CALL))
PARAMETERS = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}
TOOLS = [
    {"type": "custom", "custom": {"name": "run"}},
    {"type": "function", "function": {"name": "look", "parameters": PARAMETERS}},
]
ASK = {"model": "default", "messages": user("Go"), "tools": TOOLS, "max_tokens": 300}


@pytest.fixture(scope="module")
def model():
    return scripted_model(ScriptedBackend(SCRIPT, 4000), template=real_template("qwen3"))


@pytest.fixture(scope="module")
def client(model):
    with serve_models(model) as client:
        yield client


def with_grammar(syntax, definition):
    form = {"type": "grammar", "grammar": {"syntax": syntax, "definition": definition}}
    return [{"type": "custom", "custom": {"name": "run", "format": form}}]


def test_a_custom_call_has_its_own_shape_and_is_replayed_as_the_model_wrote_it(client, model):
    with openai.OpenAI(base_url=f"{client.url}/v1", api_key="none") as sdk:
        message = sdk.chat.completions.create(**ASK).choices[0].message
        custom, function = message.tool_calls
        assert (custom.type, custom.custom.name, custom.custom.input) == ("custom", "run", INPUT)
        assert function.function.arguments == '{"input": "a"}'
        result = {"role": "tool", "tool_call_id": custom.id, "content": "Done"}
        sdk.chat.completions.create(**ASK | {"messages": [*user("Go"), message, result]})
    assert SCRIPT in model.vocabulary.decode(model.backend.prompts[-1])


def test_a_custom_call_streams_its_input(client):
    deltas = [chunk["choices"][0]["delta"] for chunk in events(client.chat(**ASK, stream=True))]
    calls = [call for delta in deltas for call in delta.get("tool_calls", [])]
    first, *others = (call for call in calls if call["index"] == 0)
    assert (first["type"], first["custom"]) == ("custom", {"name": "run", "input": ""})
    assert "".join(call["custom"]["input"] for call in others) == INPUT


def test_a_regex_is_enforced_and_any_other_grammar_is_shown_with_a_warning(client, model):
    forced = ASK | {"tool_choice": {"type": "custom", "custom": {"name": "run"}}}
    reply = client.chat(**forced | {"tools": with_grammar("regex", "7{3}")}).json()
    assert reply["choices"][0]["message"]["tool_calls"][0]["custom"]["input"] == "777"
    assert "warnings" not in reply

    reply = client.chat(**forced | {"tools": with_grammar("lark", "start: WORD")}).json()
    assert "not enforced" in reply["warnings"][0]
    assert "start: WORD" in model.vocabulary.decode(model.backend.prompts[-1])
