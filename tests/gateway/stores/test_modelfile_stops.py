"""A Modelfile's stops end a reply, and break no reasoning, call or format."""

import pytest

from gateway.catalog.catalog import load_catalog
from gateway.catalog.modelfile_stops import modelfile_stops
from gateway.prompt.prompt import Conversation, Message
from gateway.reply.constraints import OutputFormat, ReplyConstraints, Tool
from gateway.requests.plan import plan
from gateway.requests.request import CompletionInput, GenerationRequest
from gateway.settings import Settings
from gateway.translation.languages import Detector
from tests.support.checkpoints import START
from tests.support.replies import speaker
from tests.support.scripted import ScriptedBackend
from tests.support.servers import first_choice, serve_catalog


@pytest.mark.parametrize(
    ("template", "tags"),
    [
        ("qwen3", ["<think>", "</think>", "<tool_call>", "</tool_call>"]),
        ("gptoss", ["<|start|>", "<|channel|>", "<|message|>", "<|end|>"]),
        ("gemma4", ["<|channel>", "<channel|>", "<|tool_call>"]),
    ],
)
def test_a_tag_of_reasoning_or_calls_is_no_stop_and_is_named(template, tags, caplog):
    model = speaker(template)
    stops = modelfile_stops("m", [*tags, "\n", "name"], model.vocabulary, model.format)
    assert not stops.end_ids
    assert stops.texts == ["\n", "name"]
    assert all(f"stop {tag}," in caplog.text for tag in tags)


def test_a_call_that_a_stop_token_follows_finishes_as_a_call(ollama, weights, monkeypatch):
    call = b'<tool_call>\n{"name": "f", "arguments": {}}\n</tool_call>'
    backend = ScriptedBackend([*call, START, *b"more"])
    monkeypatch.setattr("gateway.catalog.loader.load_backend", lambda *_: backend)
    ollama.add("mine", weights, params={"stop": ["<|start|>"]})
    tools = [{"type": "function", "function": {"name": "f"}}]
    with serve_catalog(load_catalog(["mine"], Settings())) as server:
        called = first_choice(server.chat(tools=tools, max_tokens=80))
        said = server.said(stop=["OWN"], max_tokens=80)
    assert called["finish_reason"] == "tool_calls"
    assert said == call.decode()


def test_a_reply_that_a_grammar_ends_is_not_cut_by_a_stop(ollama, weights):
    ollama.add("mine", weights, params={"stop": ["}"]})
    (model,) = load_catalog(["mine"], Settings()).models

    def stops_of(given):
        return plan(GenerationRequest(given, "input"), model, "", Detector()).jobs[0].stops

    def chat(**constraints):
        return Conversation([Message("user", "Hi")], constraints=ReplyConstraints(**constraints))

    json = OutputFormat("json", {"type": "object"}, "format")
    assert stops_of(chat()) == stops_of(CompletionInput(["Hi"])) == ["}"]
    assert not stops_of(chat(output_format=json))
    assert not stops_of(chat(tools=[Tool("f")], tool_choice="required"))
    assert not stops_of(CompletionInput(["Hi"], output_format=json))
