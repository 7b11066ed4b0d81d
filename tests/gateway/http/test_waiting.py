"""Streams while a model loads or a prompt is read."""

import json
import threading
import time
from itertools import islice

import anthropic
import openai
import pytest

from gateway.catalog.catalog import Entry
from gateway.dialects.shared.stream_encoder import Framing
from gateway.errors import ContextOverflowError, GenerationError
from gateway.http.framing import WIRE_FORMATS
from gateway.prompt.prompt import Prompt
from gateway.requests.prompt_checks import reply_limit
from tests.support.ollama import ollama_client
from tests.support.scripted import ScriptedBackend, scripted_model
from tests.support.servers import refusal, serve_models, user, wait_until
from tests.support.waiting import GatedLoader, serve_unloaded, shorten_waits


@pytest.fixture
def impatient(monkeypatch):
    shorten_waits(monkeypatch)


def sdk_of(client):
    return openai.OpenAI(base_url=client.url, api_key="none", max_retries=0, timeout=30)


def chat_stream(sdk, text="Hi", **fields):
    return sdk.chat.completions.create(model="default", messages=user(text), stream=True, **fields)


def test_chat_has_real_chunks_while_a_model_loads_and_each_role_once(impatient):
    with serve_unloaded(scripted_model()) as client, sdk_of(client) as sdk:
        stream = chat_stream(sdk, n=2, seed=7)
        chunks = list(islice(stream, 5))
        client.loader.gate.set()
        chunks += stream
    for index in (0, 1):
        choices = [chunk.choices[0] for chunk in chunks if chunk.choices[0].index == index]
        assert [choice.delta.role for choice in choices if choice.delta.role] == ["assistant"]
        assert "".join(choice.delta.content or "" for choice in choices) == "Hello there."
        assert (choices[0].delta.role, choices[-1].finish_reason) == ("assistant", "stop")
    assert len({(chunk.id, chunk.created, chunk.model) for chunk in chunks}) == 1
    assert (chunks[0].model, chunks[-1].seed) == ("acme/Scripted", 7)


def test_a_completion_has_real_chunks_while_its_prompt_is_read(impatient):
    backend = ScriptedBackend()
    backend.gate = threading.Semaphore(0)
    with serve_models(scripted_model(backend)) as client, sdk_of(client) as sdk:
        stream = sdk.completions.create(model="default", prompt="a", stream=True)
        assert [chunk.choices[0].text for chunk in islice(stream, 3)] == ["", "", ""]
        backend.gate.release(100)
        assert "".join(chunk.choices[0].text for chunk in stream) == "Hello there."


@pytest.fixture(scope="module")
def server():
    with serve_models(scripted_model()) as client:
        yield client


@pytest.fixture(params=["loading", "reading"])
def slow(request, server, impatient):
    """The server with a new model, which keeps a request waiting until `go` is called."""
    model = scripted_model()
    loader = GatedLoader(model)
    entry = Entry(model.name, model.kind, 1000, loader)
    server.go = loader.gate.set
    if request.param == "reading":
        entry.model = model
        model.backend.gate = threading.Semaphore(0)
        server.go = lambda: model.backend.gate.release(100)
    server.catalog.entries[:] = [entry]
    yield server
    server.go()


def test_the_sdk_joins_a_chat_that_was_kept_waiting(slow):
    with (
        sdk_of(slow) as sdk,
        sdk.chat.completions.stream(model="default", messages=user("Hi")) as stream,
    ):
        assert len(list(islice(stream, 6))) == 6
        slow.go()
        message = stream.get_final_completion().choices[0].message
    assert (message.role, message.content) == ("assistant", "Hello there.")


def test_the_sdk_joins_a_response_that_was_kept_waiting(slow):
    with sdk_of(slow) as sdk, sdk.responses.stream(model="default", input="Hi") as stream:
        events = list(islice(stream, 4))
        slow.go()
        events += stream
        assert stream.get_final_response().output_text == "Hello there."
    assert [event.type for event in events[:4]] == [
        "response.created",
        *["response.in_progress"] * 3,
    ]
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert events[0].response.id == events[-1].response.id


def test_a_message_that_is_kept_waiting_starts_once_and_then_pings(slow):
    body = {"messages": user("Hi"), "max_tokens": 20, "stream": True}
    with slow.stream("POST", "/v1/messages", json=body) as response:
        names = (line[7:] for line in response.iter_lines() if line.startswith("event: "))
        assert list(islice(names, 3)) == ["message_start", "ping", "ping"]
        slow.go()
        assert "message_start" not in list(names)


def test_the_sdk_joins_a_message_that_was_kept_waiting(slow):
    fields = {"model": "default", "messages": user("Hi")}
    with anthropic.Anthropic(base_url=slow.url, api_key="none", max_retries=0) as sdk:
        with sdk.messages.stream(max_tokens=20, **fields) as stream:
            assert next(stream).type == "message_start"
            slow.go()
            message = stream.get_final_message()
        assert message.usage.input_tokens == sdk.messages.count_tokens(**fields).input_tokens
    assert (message.model, message.content[0].text) == ("acme/Scripted", "Hello there.")


def test_ollamas_client_joins_a_chat_that_was_kept_waiting(slow):
    with ollama_client(slow) as sdk:
        stream = sdk.chat("default", user("Hi"), stream=True)
        parts = list(islice(stream, 3))
        slow.go()
        parts += stream
    assert "".join(part.message.content for part in parts) == "Hello there."
    assert [part.done for part in parts] == [False] * (len(parts) - 1) + [True]


def test_a_fault_keeps_its_status_however_long_planning_takes(impatient, monkeypatch):
    model = scripted_model()
    prompt = model.template.prompt
    monkeypatch.setattr(model.template, "prompt", lambda *asked: time.sleep(0.1) or prompt(*asked))
    with serve_models(model) as client:
        assert refusal(client.chat("a" * 600, stream=True))["code"] == "context_length_exceeded"


@pytest.mark.parametrize(
    ("fields", "param"),
    [({"min_tokens": 17}, "min_tokens"), ({"tool_choice": "required"}, "tool_choice")],
)
def test_a_fault_that_needs_no_model_starts_no_load(impatient, fields, param):
    with serve_unloaded(scripted_model()) as client:
        assert refusal(client.chat(stream=True, **fields))["param"] == param
        assert client.loader.loads == 0


def test_a_fault_that_is_found_soon_keeps_its_status():
    with serve_unloaded(scripted_model()) as client:
        assert refusal(client.chat(stream=True, top_logprobs=2))["param"] == "top_logprobs"
        assert client.loader.loads == 0
        client.loader.gate.set()
        assert refusal(client.chat("a" * 600, stream=True))["code"] == "context_length_exceeded"


@pytest.mark.parametrize(
    ("model", "code"), [(None, "model_not_loaded"), (scripted_model(), "context_length_exceeded")]
)
def test_a_fault_that_is_found_late_raises_in_the_sdk(impatient, model, code):
    with serve_unloaded(model) as client, sdk_of(client) as sdk:
        stream = chat_stream(sdk, "a" * 600)
        client.loader.gate.set()
        with pytest.raises(openai.APIError) as raised:
            list(stream)
    assert raised.value.code == code


def test_a_shutdown_fails_a_stream_that_waits_for_its_model(impatient):
    with serve_unloaded(scripted_model()) as client, sdk_of(client) as sdk:
        stream = chat_stream(sdk)
        reason = GenerationError("The server is shutting down.", status=503)
        client.engine.stopped.get_loop().call_soon_threadsafe(client.engine.abort, reason)
        with pytest.raises(openai.APIError, match="shutting down"):
            list(stream)


def test_a_load_outlives_the_client_that_asked_for_it(impatient):
    with serve_unloaded(scripted_model()) as client, sdk_of(client) as sdk:
        stream = chat_stream(sdk)
        wait_until(lambda: client.loader.loads)
        stream.close()
        wait_until(lambda: client.get("/status").json()["requests_in_flight"] == 0)
        client.loader.gate.set()
        assert client.said() == "Hello there."
        assert client.loader.loads == 1


@pytest.mark.parametrize("framing", Framing)
def test_no_reader_of_lines_can_split_an_object(framing):
    chunk = {"type": "text", "text": "a\nb\u2028c\u2029d\x85e\r\x1c"}
    lines = WIRE_FORMATS[framing].frames([chunk]).decode().strip().splitlines()
    assert json.loads(lines[-1].removeprefix("data: ")) == chunk


@pytest.mark.parametrize(("tokens", "limit"), [(600, 512), (512, 511)])
def test_an_overflow_carries_its_numbers(tokens, limit):
    with pytest.raises(ContextOverflowError) as raised:
        reply_limit(scripted_model(), Prompt([1] * tokens), None, "prompt")
    assert (raised.value.tokens, raised.value.limit) == (tokens, limit)
