"""Ollama's own Python client, against real models and scripted ones."""

import threading
from itertools import islice
from typing import Literal

import numpy as np
import ollama
import pytest
from pydantic import BaseModel

from tests.support.ollama import error, ollama_client, reply
from tests.support.scripted import POISON, ScriptedBackend, scripted_model
from tests.support.servers import serve_models, user
from tests.support.waiting import serve_unloaded, shorten_waits

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct:latest"
EMBEDDER = "all-MiniLM-L6-v2"
GREEDY = {"temperature": 0, "num_predict": 8}
QUESTION = user("What is the capital of France?")
CALL = '<tool_call>\n{"name": "weather", "arguments": {"city": "%s", "days": 2}}\n</tool_call>'


def weather(city: str, days: int | str | None = None) -> str:
    """The forecast.

    Args:
        city: Where.
        days: How far ahead.
    """
    return f"{days} days of rain in {city}"


@pytest.fixture
def client(real_server):
    with ollama_client(real_server) as client:
        yield client


def test_it_chats_and_streams_what_openais_route_says(client, real_server):
    whole = client.chat(MODEL, QUESTION, options=GREEDY)
    *parts, last = client.chat(MODEL, QUESTION, options=GREEDY, stream=True)
    assert "Paris" in whole.message.content
    assert whole.message.content == real_server.said(QUESTION, max_tokens=8)
    assert "".join(part.message.content for part in parts) == whole.message.content
    assert [part.done for part in parts] == [False] * len(parts)
    assert (last.model, last.done, last.done_reason) == (MODEL, True, whole.done_reason)
    assert (last.prompt_eval_count, last.eval_count) == (whole.prompt_eval_count, whole.eval_count)
    assert last.total_duration > last.prompt_eval_duration + last.eval_duration


def test_a_reply_fits_its_format(client):
    class Answer(BaseModel):
        city: Literal["Paris", "Rome"]

    answer = client.chat(MODEL, QUESTION, format=Answer.model_json_schema(), options={"seed": 1})
    Answer.model_validate_json(answer.message.content)


def test_a_base_model_continues_the_prompt(client, real_server):
    continued = client.generate("gpt2", "One, two,", options=GREEDY)
    assert continued.response == real_server.text("One, two,", model="gpt2", max_tokens=8)


@pytest.mark.parametrize("stream", [False, True])
def test_it_calls_tools_and_the_model_reads_their_results(stream):
    backend = ScriptedBackend(f"{CALL % 'Oslo'}\n{CALL % 'Bern'}", context=4096)
    with serve_models(scripted_model(backend)) as server, ollama_client(server) as client:
        answer = client.chat("Scripted", QUESTION, tools=[weather], stream=stream)
        messages = [part.message for part in answer] if stream else [answer.message]
        calls = [call for message in messages for call in message.tool_calls or ()]
        history = [*QUESTION, ollama.Message(role="assistant", tool_calls=calls)]
        for call in calls:
            result = weather(**call.function.arguments)
            history.append({"role": "tool", "tool_name": call.function.name, "content": result})
        backend.script = list(b"Take a coat.")
        assert client.chat("Scripted", history, tools=[weather]).message.content == "Take a coat."
    prompt = bytes(token for token in backend.prompts[-1] if token < 256).decode()
    assert '"type": ["integer", "string"]' in prompt
    assert 0 < prompt.index("2 days of rain in Oslo") < prompt.index("2 days of rain in Bern")


def test_it_embeds_as_openais_route_does(client, sdk):
    texts = ["The ferry is late.", "Äpfel 🍐"]
    want = [item.embedding for item in sdk.embeddings.create(model=EMBEDDER, input=texts).data]
    np.testing.assert_allclose(client.embed(EMBEDDER, texts).embeddings, want, atol=1e-6)
    np.testing.assert_allclose(client.embeddings(EMBEDDER, texts[0]).embedding, want[0], atol=1e-6)

    (short,) = client.embed(EMBEDDER, texts[0], dimensions=8).embeddings
    np.testing.assert_allclose(short, want[0][:8] / np.linalg.norm(want[0][:8]), atol=1e-6)
    assert client.embed(EMBEDDER, "").embeddings == []
    assert client.embeddings(EMBEDDER, "").embedding == []


@pytest.mark.parametrize("words", [255, 100_000])
def test_a_long_text_is_cut_to_fit_with_a_warning(real_server, words):
    body = {"model": EMBEDDER, "input": ["word " * 254, "word " * words]}
    embedded = reply(real_server.post("/api/embed", json=body))
    assert embedded["embeddings"][0] == embedded["embeddings"][1]
    assert embedded["prompt_eval_count"] == 2 * 256
    (warning,) = embedded["warnings"]
    assert "of: input[1]." in warning
    assert "256" in error(real_server.post("/api/embed", json=body | {"truncate": False}))


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"dimensions": 385}, "384 at most"),
        ({"model": "gpt2"}, "for chat"),
        ({"input": [1]}, "[0]"),
    ],
)
def test_what_cannot_be_embedded_is_refused(real_server, fields, named):
    assert named in error(real_server.post("/api/embed", json={"input": "a", **fields}))


def test_it_lists_and_shows_the_models(client):
    listed = {model.model: model for model in client.list().models}
    assert listed[MODEL].details.parameter_size == "134.5M"
    assert listed[MODEL].details.family == "llama"
    assert {model.model for model in client.ps().models} == listed.keys()

    shown = client.show(MODEL)
    assert shown.capabilities == ["completion", "tools"]
    assert shown.modelinfo["llama.context_length"] == 8192
    assert client.show(EMBEDDER).capabilities == ["embedding"]
    assert client.show(EMBEDDER).modelinfo["bert.embedding_length"] == 384


def test_a_stream_has_lines_while_the_model_loads(monkeypatch):
    shorten_waits(monkeypatch)
    with serve_unloaded(scripted_model()) as server, ollama_client(server) as client:
        stream = client.chat("Scripted", QUESTION, stream=True)
        assert [part.message.content for part in islice(stream, 3)] == ["", "", ""]
        server.loader.gate.set()
        assert "".join(part.message.content for part in stream) == "Hello there."


def test_a_stream_has_lines_while_the_prompt_is_read(monkeypatch):
    shorten_waits(monkeypatch)
    backend = ScriptedBackend()
    backend.gate = threading.Semaphore(0)
    with serve_models(scripted_model(backend)) as server, ollama_client(server) as client:
        stream = client.generate("Scripted", "Hi", stream=True)
        assert [part.response for part in islice(stream, 3)] == ["", "", ""]
        backend.gate.release(100)
        assert "".join(part.response for part in stream) == "Hello there."


def test_a_stream_that_fails_raises():
    model = scripted_model(ScriptedBackend([*b"Hi", POISON, *b"!"]))
    with serve_models(model) as server, ollama_client(server) as client:
        stream = client.chat("Scripted", QUESTION, stream=True)
        assert next(stream).message.content.startswith("H")
        with pytest.raises(ollama.ResponseError):
            list(stream)


def test_it_is_told_our_command_for_what_would_change_the_models(client):
    attempts = [
        lambda: client.pull("llama3"),
        lambda: list(client.pull("llama3", stream=True)),
        lambda: client.push(MODEL),
        lambda: client.create("mine", from_=MODEL),
        lambda: client.create_blob(__file__),
        lambda: client.copy(MODEL, "mine"),
        lambda: client.delete(MODEL),
    ]
    for attempt in attempts:
        with pytest.raises(ollama.ResponseError, match="`stateroom pull MODEL`"):
            attempt()
