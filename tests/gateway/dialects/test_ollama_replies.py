"""/api/chat and /api/generate: what each field does to the prompt, the job and the reply."""

import json
from dataclasses import replace

import pytest

from gateway.dialects.ollama.messages import OllamaMessage, to_messages
from gateway.dialects.ollama.options import OllamaOptions
from gateway.dialects.ollama.tools import OllamaTool, plain_name
from gateway.prompt.results import with_results_linked
from gateway.requests.request import SamplingOptions
from gateway.vocabulary import Vocabulary
from tests.support.checkpoints import END, SPECIALS, TEMPLATE, byte_tokenizer
from tests.support.ollama import chat, error, generate, lines, reply
from tests.support.scripted import NAMED, ScriptedBackend, scripted_model
from tests.support.servers import serve_models, user
from tests.support.templates import real_template

FILL_IN = ["<fim_prefix>", "<fim_suffix>", "<fim_middle>"]
CALL = '<tool_call>\n{"name": "look", "arguments": {"at": "the sky"}}\n</tool_call>'
PARAMETERS = {"type": "object", "properties": {"at": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": "look", "parameters": PARAMETERS}}]


@pytest.fixture(scope="module")
def shared_server():
    backend = ScriptedBackend(context=2048)
    vocabulary = Vocabulary(byte_tokenizer([*SPECIALS, *FILL_IN]), NAMED, {END})
    models = [
        scripted_model(backend, vocabulary=vocabulary),
        scripted_model(backend, "thinker", real_template("qwen3"), vocabulary),
        scripted_model(backend, "xml", real_template("qwen3_6"), vocabulary),
        scripted_model(backend, "base", None, vocabulary),
        scripted_model(backend, "dated", "{{ strftime_now('%Y') }}" + TEMPLATE, vocabulary),
    ]
    with serve_models(*models, max_stops=4, max_schema_size=500) as server:
        server.backend = backend
        server.last_prompt = lambda: vocabulary.decode(backend.prompts[-1])
        yield server


@pytest.fixture
def server(shared_server):
    shared_server.backend.script = list(b"Hello there.")
    return shared_server


def said(role, content="", **fields):
    return {"role": role, "content": content, **fields}


def decoded(*messages):
    return with_results_linked(to_messages([OllamaMessage(**each) for each in messages]))


def test_a_reply_streams_unless_told_not_to(server):
    *parts, last = lines(server.post("/api/chat", json={"messages": user("Hi")}))
    assert "".join(part["message"]["content"] for part in parts) == "Hello there."
    assert last["message"] == {"role": "assistant", "content": ""}
    assert (last["done_reason"], last["eval_count"]) == ("stop", 13)
    assert last["prompt_eval_count"] == len(server.backend.prompts[-1])
    assert "warnings" not in last


def test_every_sampling_option_reaches_the_request():
    same_name = {
        "temperature": 0.5,
        "top_p": 0.6,
        "top_k": 7,
        "min_p": 0.1,
        "repeat_last_n": 9,
        "frequency_penalty": 0.2,
        "presence_penalty": 0.3,
        "seed": 0,
    }
    options = OllamaOptions(**same_name, repeat_penalty=1.2, stop=["a"])
    assert options.to_sampling() == SamplingOptions(
        **same_name, repetition_penalty=1.2, stops=["a"]
    )
    assert OllamaOptions(repeat_penalty=0).to_sampling().repetition_penalty == 1
    assert OllamaOptions(seed=-1).to_sampling() == SamplingOptions(stops=[])
    assert OllamaOptions(repeat_penalty=1.1).to_sampling().repeat_last_n == 64


@pytest.mark.parametrize(
    ("options", "content", "done_reason"),
    [
        ({"num_predict": 3}, "Hel", "length"),
        ({"num_predict": 0}, "", "length"),
        ({"num_predict": -2}, "Hello there.", "stop"),
        ({"stop": [" the"]}, "Hello", "stop"),
    ],
)
def test_options_end_the_reply(server, options, content, done_reason):
    answer = reply(chat(server, options=options))
    assert (answer["message"]["content"], answer["done_reason"]) == (content, done_reason)
    parts = lines(generate(server, options=options, raw=True, stream=True))
    assert "".join(part["response"] for part in parts) == content
    assert parts[-1]["done_reason"] == done_reason


def test_the_neutral_values_that_apps_always_send_draw_no_warning(server):
    options = {"mirostat": 0, "mirostat_tau": 5.0, "tfs_z": 1.0, "typical_p": 1, "num_ctx": 2048}
    options |= {"num_keep": 4, "num_gpu": -1, "use_mmap": True, "top_k": 40.0, "stop": None}
    fields = {"options": options, "format": "", "think": False, "keep_alive": "-1s"}
    assert "warnings" not in reply(chat(server, tools=[], **fields))
    assert "warnings" not in reply(generate(server, images=[], context=[], system="", **fields))


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"options": {"temprature": 0}}, "options are unknown, and have no effect: 'temprature'"),
        ({"temperature": 0}, "fields are unknown, and have no effect: 'temperature'"),
        ({"options": {"num_ctx": 4}}, "nothing was cut"),
        ({"options": {"num_ctx": 10**6}}, "a context of 2048"),
        ({"think": True}, "has no reasoning"),
        ({"think": True, "model": "thinker", "raw": True}, "no chat template"),
    ],
)
def test_a_field_without_effect_is_a_warning_in_the_reply_and_the_log(
    server, caplog, fields, named
):
    (warning,) = lines(generate(server, stream=True, **fields))[-1]["warnings"]
    assert named in warning
    assert warning in caplog.text


def test_text_in_the_other_routes_field_does_not_load_the_model_in_silence(server):
    loaded = reply(chat(server, [], prompt="Hi"))
    assert loaded["done_reason"] == "load"
    assert loaded["warnings"] == ["These fields are unknown, and have no effect: 'prompt'."]


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"options": {"mirostat": 2}}, "options.mirostat"),
        ({"options": {"typical_p": 0.5}}, "options.typical_p"),
        ({"options": {"penalize_newline": False, "repeat_penalty": 1.1}}, "penalize_newline"),
        ({"options": {"temperature": "hot"}}, "options.temperature"),
        ({"options": {"stop": list("abcde")}}, "--max-stops"),
        ({"format": {"description": "a" * 500}}, "--max-schema-size"),
        ({"format": "xml"}, "format"),
        ({"think": 1}, "think"),
        ({"keep_alive": "soon"}, "keep_alive"),
        ({"top_logprobs": 2}, "top_logprobs"),
        ({"images": ["aGk="]}, "images[0]"),
        ({"raw": True, "system": "Be brief."}, "system"),
        ({"template": "Q: {{ .Prompt }}"}, "template"),
        ({"context": [1, 2, 3]}, "context"),
        ({"context": [2**24 + 1, -5]}, "context"),
    ],
)
def test_what_cannot_be_honoured_is_refused_before_the_stream(server, fields, named):
    assert named in error(generate(server, stream=True, **fields))


@pytest.mark.parametrize(
    ("fields", "prompt"),
    [
        ({}, "<|start|><|turn|>user\nHi<|end|><|turn|>assistant\n"),
        (
            {"system": "S"},
            "<|start|><|turn|>system\nS<|end|><|turn|>user\nHi<|end|><|turn|>assistant\n",
        ),
        ({"raw": True}, "Hi"),
        ({"template": "{{ .Prompt }}"}, "Hi"),
        ({"model": "base"}, "Hi"),
        ({"suffix": "!"}, "<fim_prefix>Hi<fim_suffix>!<fim_middle>"),
    ],
)
def test_generate_writes_the_prompt_that_its_fields_ask_for(server, fields, prompt):
    assert reply(generate(server, **fields))["response"] == "Hello there."
    assert server.last_prompt() == prompt


def test_context_continues_a_conversation_as_chat_would(server):
    first = lines(generate(server, "Grüß <|end|>", system="S", stream=True))[-1]
    assert max(first["context"]) < 2**31
    reply(generate(server, "More", context=first["context"]))
    by_context = server.backend.prompts[-1]
    earlier = [said("system", "S"), *user("Grüß <|end|>"), said("assistant", "Hello there.")]
    reply(chat(server, [*earlier, *user("More")]))
    assert server.backend.prompts[-1] == by_context


def test_a_long_chat_loses_its_oldest_turns_and_says_so(server):
    turns = [said(role, letter * 600) for letter in "XY" for role in ("user", "assistant")]
    messages = [said("system", "Be brief."), *turns, *user("Hi")]
    (warning,) = reply(chat(server, messages))["warnings"]
    assert "2 of its oldest messages" in warning
    shortened = server.last_prompt()
    reply(chat(server, [messages[0], *messages[3:]]))
    assert server.last_prompt() == shortened

    assert "maximum context length" in error(chat(server, messages, truncate=False))
    assert "maximum context length" in error(chat(server, "X" * 3000))


def test_context_does_not_outgrow_the_model(server):
    contexts = [[]]
    for _ in range(4):
        contexts.append(reply(generate(server, "X" * 700, context=contexts[-1]))["context"])
    assert len(contexts[1]) < len(contexts[2]) == len(contexts[4])


def test_a_templates_date_can_be_pinned_and_is_reported(server):
    answer = reply(chat(server, model="dated", template_date="1999-12-31"))
    assert server.last_prompt().startswith("1999")
    assert answer["template_date"].startswith("1999-12-31")


def test_half_an_emoji_ends_no_conversation(server):
    body = json.dumps({"prompt": "Hi \ud83d", "stream": False})
    first = reply(server.post("/api/generate", content=body))
    assert "surrogate" in first["warnings"][0]
    assert reply(generate(server, context=first["context"]))["response"] == "Hello there."


def test_a_model_that_fills_in_says_so_as_editors_expect(server):
    shown = reply(server.post("/api/show", json={"name": "thinker"}))
    assert shown["capabilities"] == ["completion", "tools", "insert", "thinking"]
    assert shown["template"].endswith("{# This model takes .Tools and .Suffix #}")
    assert "num_ctx 2048" in shown["parameters"].splitlines()


def test_thinking_comes_apart_from_the_answer_and_can_be_turned_off(server):
    server.backend.script = list(b"<think>\nHm.\n</think>\n\nYes.")
    answer = reply(chat(server, model="thinker", think=True))
    assert answer["message"] == {"role": "assistant", "content": "Yes.", "thinking": "Hm."}
    assert "warnings" not in answer
    parts = lines(generate(server, model="thinker", think="high", stream=True))
    assert "".join(part.get("thinking", "") for part in parts) == "Hm."
    assert "".join(part["response"] for part in parts) == "Yes."

    server.backend.script = list(b"Yes.")
    reply(chat(server, model="thinker", think=False))
    assert server.last_prompt().endswith("<think>\n\n</think>\n\n")


@pytest.mark.parametrize("fields", [{}, {"raw": True}])
def test_a_format_is_enforced(server, fields):
    schema = {"enum": ["yes", "no"]}
    assert reply(generate(server, format=schema, **fields))["response"] in ('"yes"', '"no"')
    start = reply(generate(server, format="json", options={"num_predict": 1}, **fields))
    assert start["response"] == "{"


@pytest.mark.parametrize("name", ["Web Search", "天气", 'a"b\n', "a" * 129])
def test_a_tool_may_have_any_name(server, name):
    tools = [{"function": {"name": each, "parameters": PARAMETERS}} for each in (name, "时间")]
    server.backend.script = list(CALL.replace("look", plain_name(name)).encode())
    message = reply(chat(server, tools=tools))["message"]
    assert [call["function"]["name"] for call in message["tool_calls"]] == [name]
    assert json.dumps(name, ensure_ascii=False) in server.last_prompt()

    asked, result = decoded(message | {"tool_calls": tools[::-1]}, said("tool", tool_name=name))
    assert result.call_id == asked.calls[1].id


def test_tools_and_a_format_go_together(server):
    server.backend.script = list(CALL.encode())
    (call,) = reply(chat(server, tools=TOOLS, format="json"))["message"]["tool_calls"]
    assert call["function"] == {"index": 0, "name": "look", "arguments": {"at": "the sky"}}


@pytest.mark.parametrize("options", [{"num_predict": 52}, {"stop": ["sky"]}])
@pytest.mark.parametrize("stream", [False, True])
def test_a_call_that_was_cut_off_is_not_sent(server, options, stream):
    server.backend.script = list(CALL.encode())
    response = chat(server, tools=TOOLS, options=options, stream=stream)
    parts = [json.loads(line) for line in response.text.splitlines()]
    assert not any("tool_calls" in part["message"] for part in parts)
    assert "'look' was cut off" in " ".join(parts[-1]["warnings"])


@pytest.mark.parametrize("options", [{"num_predict": 48}, {"stop": ["sky"]}])
def test_a_cut_off_call_in_xml_is_not_closed_and_sent(server, options):
    call = "<tool_call>\n<function=look>\n<parameter=at>\nthe sky\n</parameter>\n</function>\n"
    server.backend.script = list(f"{call}</tool_call>".encode())
    fields = {"model": "xml", "tools": TOOLS, "think": False}
    (whole,) = reply(chat(server, **fields))["message"]["tool_calls"]
    assert whole["function"]["arguments"] == {"at": "the sky"}
    assert "tool_calls" not in reply(chat(server, **fields, options=options))["message"]


def test_a_reply_that_ends_before_a_calls_arguments_says_length(server):
    server.backend.script = list(CALL.encode())
    answer = reply(chat(server, tools=TOOLS, options={"num_predict": 30}))
    assert answer["message"] == {"role": "assistant", "content": ""}
    assert answer["done_reason"] == "length"


def test_logprobs_are_the_same_whole_and_streamed(server):
    fields = {"logprobs": True, "top_logprobs": 2}
    whole = reply(chat(server, **fields))["logprobs"]
    parts = lines(chat(server, stream=True, **fields))
    assert whole == [entry for part in parts for entry in part.get("logprobs", ())]
    assert "".join(entry["token"] for entry in whole) == "Hello there."
    assert (whole[0]["bytes"], len(whole[0]["top_logprobs"])) == ([ord("H")], 2)


def test_an_earlier_picture_is_a_note_and_a_new_one_is_refused(server):
    with_picture = said("user", "Look", images=["aGk="])
    assert "messages[0].images[0]" in error(chat(server, [with_picture]))
    answer = reply(chat(server, [with_picture, said("assistant", "No."), *user("Hi")]))
    assert "messages[0].images[0]" in answer["warnings"][0]
    assert "picture here is left out" in server.last_prompt()


def test_a_last_assistant_message_is_continued_unless_it_is_empty(server):
    reply(chat(server, [*user("Hi"), said("assistant", "Well,")]))
    assert server.last_prompt().endswith("<|turn|>assistant\nWell,")
    reply(chat(server, [*user("Hi"), said("assistant")], format={"const": 1}))
    assert server.last_prompt().endswith("Hi<|end|><|turn|>assistant\n")


def test_roles_are_read_as_frameworks_write_them():
    messages = decoded(
        said("Developer", "S"), said("USER", "Q"), said("thinking", "Hm."), said("model", "A")
    )
    assert [(each.role, each.content, each.reasoning) for each in messages] == [
        ("system", "S", ""),
        ("user", "Q", ""),
        ("assistant", "A", "Hm."),
    ]


@pytest.mark.parametrize(
    ("ids", "first", "second"),
    [
        (["", ""], {"tool_name": "b"}, {"tool_name": "a"}),
        (["1", "2"], {"tool_call_id": "2"}, {"tool_call_id": "1"}),
        (["", ""], {"tool_call_id": "x", "name": "b"}, {"tool_call_id": "y"}),
    ],
)
def test_a_result_finds_its_call_by_whatever_the_client_kept(ids, first, second):
    calls = [{"id": id_, "function": {"name": name}} for id_, name in zip(ids, "ab", strict=True)]
    asked, *results = decoded(
        said("assistant", tool_calls=calls), said("tool", **first), said("tool", **second)
    )
    assert [(result.name, result.call_id) for result in results] == [
        (call.name, call.id) for call in reversed(asked.calls)
    ]


def test_keywords_that_a_client_left_unset_are_dropped_and_values_are_kept():
    field = {"type": "string", "enum": None, "description": "", "default": None, "const": ""}
    parameters = {"type": "", "required": None, "properties": {"type": field}}
    tool = OllamaTool(type="", function={"name": "a", "parameters": parameters}).to_tool()
    kept = {"type": "string", "default": None, "const": ""}
    assert tool == replace(tool, parameters={"properties": {"type": kept}})
