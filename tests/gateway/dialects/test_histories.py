"""What clients send back to chat and to Anthropic's messages, and what the model is shown of it."""

import base64
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.http.body_parsing import BodyParser
from gateway.settings import Limits
from tests.support.scripted import ScriptedBackend, scripted_model
from tests.support.servers import refusal, serve_models, user
from tests.support.templates import real_template

CHAT, MESSAGES = "/v1/chat/completions", "/v1/messages"
OLLAMA = "/api/chat"
SCREENSHOT = base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 40).decode()
HALF = "a\ud83d"
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA=="}}
IMAGE_URL = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}
USE = {"type": "tool_use", "id": "1", "name": "look", "input": {"q": "nails"}}


@pytest.fixture(scope="module")
def client():
    model = scripted_model(ScriptedBackend("Fine.", 4000), template=real_template("qwen3"))
    with serve_models(model) as client:
        client.model = model
        yield client


def send(client, path, body):
    """As JavaScript writes JSON: a lone surrogate is an escape."""
    limit = {"options": {"num_predict": 1}} if path == OLLAMA else {"max_tokens": 1}
    return client.post(path, content=json.dumps({**limit, "stream": False, **body}))


def shown(client, path, messages, **fields):
    """The prompt, and the reply's warnings."""
    response = send(client, path, {"messages": messages, **fields})
    assert response.status_code == 200, response.text
    prompt = client.model.vocabulary.decode(client.model.backend.prompts[-1])
    return prompt, response.json().get("warnings", [])


def assistant(content=None, **fields):
    return {"role": "assistant", "content": content, **fields}


def text(value):
    return {"type": "text", "text": value}


def chat_call(arguments='{"q": "nails"}', content="40", **fields):
    call = {"id": "1", "type": "function", "function": {"name": "look", "arguments": arguments}}
    answer = {"role": "tool", "tool_call_id": "1", "content": content}
    return [*user("Go"), assistant(**{"tool_calls": [call], **fields}), answer]


def anthropic_call(content):
    answer = {"type": "tool_result", "tool_use_id": "1", "content": content}
    return [*user("Go"), assistant([USE]), *user([answer])]


@pytest.mark.parametrize(
    ("path", "messages"),
    [
        (CHAT, chat_call({"q": "nails"})),
        (CHAT, chat_call(json.dumps('{"q": "nails"}'))),
        (CHAT, chat_call(content=40)),
        (CHAT, chat_call(content=[text("40")])),
        (CHAT, chat_call(refusal=None, audio=None, function_call=None, annotations=[])),
        (CHAT, [*user("Go"), assistant([USE]), chat_call()[2]]),
        (CHAT, [*user("Go"), chat_call()[1] | {"content": [USE]}, chat_call()[2]]),
        (
            CHAT,
            [
                *user("Go"),
                assistant(function_call={"name": "look", "arguments": '{"q": "nails"}'}),
                {"role": "function", "name": "look", "content": "40"},
            ],
        ),
        (CHAT, [*user("Go"), assistant([text(None), USE]), chat_call()[2]]),
        (CHAT, anthropic_call("40")),
        (MESSAGES, anthropic_call("40")),
        (MESSAGES, anthropic_call([text("40")])),
    ],
)
def test_every_form_of_a_call_and_its_result_gives_the_same_prompt(client, path, messages):
    want, _ = shown(client, CHAT, chat_call())
    assert '{"q": "nails"}' in want
    assert shown(client, path, messages) == (want, [])


@pytest.mark.parametrize(
    "fields",
    [
        {"reasoning_content": "Hm."},
        {"reasoning": "Hm."},
        {"reasoning_details": [{"type": "reasoning.text", "text": "Hm."}]},
        {"thinking_blocks": [{"type": "thinking", "thinking": "Hm.", "signature": "x"}]},
        {"content": [{"type": "reasoning", "text": "Hm."}]},
        {"content": [{"type": "thinking", "thinking": [text("Hm.")]}]},
    ],
)
def test_every_form_of_reasoning_reaches_the_template(client, fields):
    history = chat_call()
    history[1] |= fields
    assert "<think>\nHm.\n</think>" in shown(client, CHAT, history)[0]


@pytest.mark.parametrize(
    "said", [assistant(refusal="I won't."), assistant([{"type": "refusal", "refusal": "I won't."}])]
)
def test_a_refusal_is_what_the_assistant_said(client, said):
    assert "assistant\nI won't." in shown(client, CHAT, [*user("Go"), said, *user("Why?")])[0]


def test_a_search_that_another_server_ran_is_a_call_and_its_result(client):
    found = {"type": "web_search_result", "title": "Nails", "encrypted_content": "SECRET"}
    blocks = [
        {"type": "redacted_thinking", "data": "SECRET"},
        USE | {"type": "server_tool_use", "name": "web_search"},
        {"type": "web_search_tool_result", "tool_use_id": "1", "content": [found]},
        text("Forty."),
    ]
    prompt, (warning,) = shown(client, MESSAGES, [*user("Go"), assistant(blocks), *user("More")])
    assert prompt.index('"web_search"') < prompt.index('"Nails"') < prompt.index("Forty.")
    assert "SECRET" not in prompt
    assert "encrypted reasoning" in warning


@pytest.mark.parametrize("path", [CHAT, OLLAMA])
@pytest.mark.parametrize(
    "data",
    [
        40,
        [{"temperature": 3}],
        {"type": "image", "name": "ubuntu"},
        {"type": "video", "title": "Nails", "url": "nails.mp4"},
        {"type": "file", "file": "a.py", "lines": 3},
        {"type": "document", "source": "wiki", "body": "Nails"},
        {"type": "document", "source": {"type": "wiki"}, "title": 7},
        {"type": "search_result", "source": "wiki", "snippet": "Nails"},
        {"type": "refusal", "reason": "Too many"},
        {"base64": "aGk=", "plain": "hi"},
        {"icon": SCREENSHOT[:200], "genes": "ACGT" * 300},
    ],
)
def test_a_tools_own_data_is_shown_whole_though_it_looks_like_a_part(client, path, data):
    prompt, warnings = shown(client, path, chat_call(content=data))
    assert f"<tool_response>\n{json.dumps(data)}\n</tool_response>" in prompt
    assert warnings == []


@pytest.mark.parametrize("path", [CHAT, OLLAMA])
@pytest.mark.parametrize("form", [dict, json.dumps, repr, lambda data: [text(json.dumps(data))]])
def test_a_picture_within_a_results_data_is_a_note_and_the_rest_stays(client, path, form):
    data = {"content": [text("BEFORE"), {"type": "image", "data": SCREENSHOT}], "page": "AFTER"}
    prompt, (warning,) = shown(client, path, chat_call(content=form(data)))
    assert prompt.index("BEFORE") < prompt.index("[The picture here") < prompt.index("AFTER")
    assert "picture: messages[2].content" in warning


@pytest.mark.parametrize(
    ("field", "part_type"),
    [("reasoning_details", "reasoning.encrypted"), ("thinking_blocks", "redacted_thinking")],
)
def test_encrypted_reasoning_beside_a_message_is_left_out_with_a_warning(client, field, part_type):
    history = chat_call(**{field: [{"type": part_type, "data": "SECRET"}]})
    prompt, (warning,) = shown(client, CHAT, history)
    assert "SECRET" not in prompt
    assert f"encrypted reasoning is left out: messages[1].{field}[0]" in warning


def test_reasoning_in_a_users_message_is_its_text(client):
    prompt, _ = shown(client, CHAT, user([{"type": "reasoning", "text": "Hm."}, text("Go")]))
    assert "user\nHm.\nGo" in prompt


def test_a_tool_reference_names_its_tool(client):
    history = anthropic_call([{"type": "tool_reference", "tool_name": "count"}])
    tools = [{"name": "count", "description": "COUNTS", "defer_loading": True}]
    prompt, _ = shown(client, MESSAGES, history, tools=tools)
    assert "The tool count is ready" in prompt
    assert "COUNTS" in prompt


def test_a_compaction_stands_for_all_before_it(client):
    summary = assistant([{"type": "compaction", "content": "SUMMARY"}])
    prompt, _ = shown(client, MESSAGES, [*user("OLD"), summary, *user("More")])
    assert ("SUMMARY" in prompt, "OLD" in prompt) == (True, False)


@pytest.mark.parametrize(
    ("path", "messages", "place"),
    [
        (CHAT, chat_call(content=[IMAGE_URL]), "messages[2].content[0]"),
        (CHAT, [*chat_call(), *user([IMAGE_URL])], "messages[3].content[0]"),
        (CHAT, [*user([IMAGE_URL]), *user("Go")], "messages[0].content[0]"),
        (MESSAGES, anthropic_call([IMAGE]), "messages[2].content[0].content[0]"),
        (MESSAGES, [*user([IMAGE]), assistant("So"), *user("Go")], "messages[0].content[0]"),
    ],
)
def test_a_picture_in_the_history_is_a_note_and_a_warning(client, path, messages, place):
    prompt, (warning,) = shown(client, path, messages)
    assert "[The picture here is left out" in prompt
    assert "AA==" not in prompt
    assert place in warning


def test_a_picture_in_the_last_user_message_is_refused(client):
    assert refusal(client.chat(user([IMAGE_URL])))["param"] == "messages[0].content[0].type"
    refused = send(client, MESSAGES, {"messages": user([text("Look"), IMAGE])})
    assert refused.status_code == 400
    assert "messages[0].content[1]" in refused.json()["error"]["message"]


@pytest.mark.parametrize("path", ["/v1/messages/count_tokens", "/tokenize"])
def test_counting_is_limited_by_the_text_and_not_by_the_pictures(client, path):
    large = {"type": "image", "source": {"type": "base64", "data": "A" * 2_000_000}}
    counted = send(client, path, {"messages": anthropic_call([large])})
    assert "picture" in counted.json()["warnings"][0]
    assert "--max-document" in send(client, path, {"messages": user("a" * 1_000_001)}).text


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (CHAT, {"messages": user(HALF)}),
        (CHAT, {"messages": chat_call(json.dumps({"q": HALF}))}),
        (CHAT, {"messages": chat_call({HALF: 1})}),
        (MESSAGES, {"messages": anthropic_call(HALF)}),
        (MESSAGES, {"messages": user("Go"), "tools": [{"name": "a", "description": HALF}]}),
        ("/v1/responses", {"input": HALF, "max_output_tokens": 1}),
        ("/v1/completions", {"prompt": HALF}),
    ],
)
def test_a_lone_surrogate_is_replaced_with_a_warning(client, path, body):
    assert "lone surrogate" in send(client, path, body).json()["warnings"][0]
    assert "a\ufffd" in client.model.vocabulary.decode(client.model.backend.prompts[-1])


def test_a_lone_surrogate_in_a_form_is_replaced_with_a_warning():
    parser = BodyParser(Limits())
    assert parser.json_or_form(b"q=a%ED%A0%BD") == {"q": "a\ufffd"}
    assert "lone surrogate" in parser.warnings[0]


@given(st.lists(st.sampled_from(["\ud83d", "\ude00", "\\", "ud83d", "é"])), st.booleans())
def test_mending_changes_only_the_lone_halves(pieces, as_escapes):
    sent = "".join(pieces)
    want = sent.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    raw = json.dumps([sent], ensure_ascii=as_escapes).encode(errors="surrogatepass")
    parser = BodyParser(Limits())
    assert parser.json(raw) == [want]
    assert bool(parser.warnings) == ("\ufffd" in want)
