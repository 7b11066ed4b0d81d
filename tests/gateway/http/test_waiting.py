"""Streams while a model loads or a prompt is read."""

import json
import threading
from itertools import islice

import openai
import pytest

from gateway.dialects.shared.stream_encoder import Framing
from gateway.errors import ContextOverflowError, GenerationError
from gateway.http.framing import WIRE_FORMATS
from gateway.prompt.prompt import Prompt
from gateway.requests.prompt_checks import reply_limit
from tests.support.scripted import ScriptedBackend, scripted_model
from tests.support.servers import refusal, serve_models, user, wait_until
from tests.support.waiting import serve_unloaded, shorten_waits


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
        client.engine.abort(GenerationError("The server is shutting down.", status=503))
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
