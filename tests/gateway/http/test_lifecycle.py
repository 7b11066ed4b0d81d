"""Clients that leave, and steps that fail."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import openai
import pytest

from backends.protocol import DeviceLost
from gateway.engine.generator import Generator
from tests.support.engines import ROOMY
from tests.support.scripted import POISON, ScriptedBackend, scripted_model
from tests.support.servers import refusal, serve_models, user, wait_until


@pytest.mark.parametrize("stream", [False, True])
def test_work_ends_within_a_step_of_its_client_running_or_queued(stream):
    backend = ScriptedBackend("x" * 400)
    backend.gate = threading.Semaphore(0)
    with serve_models(scripted_model(backend), limits=replace(ROOMY, max_running=1)) as client:
        body = {"prompt": "a", "max_tokens": 400, "stream": stream}
        connections = [client.send_and_hold("/v1/completions", body) for _ in range(3)]
        assert backend.entered.acquire(timeout=30)
        wait_until(lambda: len(client.engine._listeners) == 3)
        for connection in connections:
            connection.close()
        wait_until(lambda: not client.engine._listeners)
        backend.gate.release(1000)
        wait_until(lambda: not client.engine.scheduler.generators)
    assert len(backend.steps) == 1


def test_a_failure_in_mid_stream_raises_in_the_sdk():
    with serve_models(scripted_model(ScriptedBackend([97, POISON]))) as client:
        with openai.OpenAI(base_url=client.url, api_key="none") as sdk:
            stream = sdk.completions.create(model="default", prompt="a", stream=True)
            assert next(stream).choices[0].text == "a"
            with pytest.raises(openai.APIError, match="poisoned"):
                list(stream)
        assert refusal(client.complete(), 500)["type"] == "server_error"
        assert client.text(max_tokens=1) == "a"


def test_if_the_device_thread_dies_requests_and_health_fail_and_the_server_ends(monkeypatch):
    with serve_models(scripted_model()) as client:
        assert client.get("/health").json() == {"status": "ok"}
        monkeypatch.setattr(client.engine.scheduler, "step", lambda: 1 / 0)
        with monkeypatch.context() as held_up:
            held_up.setattr(client.server, "on_tick", lambda _: asyncio.sleep(0, result=False))
            assert "engine has stopped" in refusal(client.chat(), 503)["message"]
            assert client.get("/health").status_code == 503
        wait_until(lambda: client.server.should_exit)


def test_a_step_that_cannot_be_planned_fails_only_the_request_at_fault(monkeypatch):
    chunk_size = Generator.chunk_size

    def broken_for_long_prompts(generator, max_tokens):
        if len(generator.job.prompt) > 50:
            raise ArithmeticError("no chunk fits")
        return chunk_size(generator, max_tokens)

    monkeypatch.setattr(Generator, "chunk_size", broken_for_long_prompts)
    backend = ScriptedBackend()
    backend.gate = threading.Semaphore(0)
    with serve_models(scripted_model(backend)) as client, ThreadPoolExecutor() as pool:
        innocent = pool.submit(client.text)
        assert backend.entered.acquire(timeout=30)
        culprit = pool.submit(client.complete, "a" * 60)
        wait_until(lambda: len(client.engine._listeners) == 2)
        backend.gate.release(1000)
        assert "no chunk fits" in refusal(culprit.result(), 500)["message"]
        assert innocent.result() == "Hello there."
        assert client.get("/health").status_code == 200


def test_a_fault_in_planning_with_no_culprit_leaves_the_engine_running(monkeypatch):
    with serve_models(scripted_model()) as client:
        with monkeypatch.context() as broken:
            broken.setattr("gateway.engine.scheduler.admit", lambda *_: 1 / 0)
            assert "division by zero" in refusal(client.complete(), 500)["message"]
        assert client.text() == "Hello there."
        assert client.get("/status").json()["leased_cache_bytes"] == 0


def gated_tokenizer(model, monkeypatch):
    """Each prompt must pass the semaphore. The list gets those that were begun."""
    gate = threading.Semaphore(0)
    begun = []
    encode = model.vocabulary.encode_with_offsets

    def gated(text, **options):
        begun.append(text)
        assert gate.acquire(timeout=30)
        return encode(text, **options)

    monkeypatch.setattr(model.vocabulary, "encode_with_offsets", gated)
    return gate, begun


@pytest.mark.parametrize("stream", [False, True])
def test_preparation_stops_when_its_client_leaves(stream, monkeypatch):
    model = scripted_model()
    gate, begun = gated_tokenizer(model, monkeypatch)
    with serve_models(model) as client:
        connections = client.server.server_state.connections
        with client.send_and_hold("/v1/completions", {"prompt": ["a"] * 100, "stream": stream}):
            wait_until(lambda: begun)
        wait_until(lambda: not connections)
        assert client.get("/status").json()["requests_in_flight"] == 1  # its thread still counts
        gate.release(100)
        wait_until(lambda: client.get("/status").json()["requests_in_flight"] == 0)
    assert len(begun) == 1


def test_a_shutdown_does_not_wait_for_preparation(monkeypatch):
    monkeypatch.setattr("gateway.cli.serve.GRACE_SECONDS", 0.01)
    model = scripted_model()
    gate, begun = gated_tokenizer(model, monkeypatch)
    with serve_models(model) as client, ThreadPoolExecutor() as pool:
        preparing = pool.submit(client.complete)
        wait_until(lambda: begun)
        client.server.should_exit = True
        assert "shutting down" in refusal(preparing.result(), 503)["message"]
        gate.release()


def test_a_lost_device_fails_the_stream_and_ends_the_server(monkeypatch):
    def lose_device(_):
        raise DeviceLost("illegal memory access")

    model = scripted_model()
    monkeypatch.setattr(model.backend, "submit", lose_device)
    with serve_models(model) as client:
        assert "illegal memory access" in client.chat(stream=True).text
        wait_until(lambda: client.engine.device_lost and client.server.should_exit)


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/completions"])
def test_a_schema_is_read_no_further_when_its_client_leaves(path, monkeypatch):
    gate = threading.Semaphore(0)
    probes = []

    def gated_probe(lark):
        probes.append(lark)
        assert gate.acquire(timeout=30)
        return "works"

    monkeypatch.setattr("gateway.reply.schemas.scalars.probe", gated_probe)
    numbers = {f"a{index}": {"type": "integer", "minimum": index} for index in range(9)}
    body = {"prompt": "a", "messages": user("a"), "json_schema": {"properties": numbers}}
    with serve_models(scripted_model(ScriptedBackend(context=4096))) as client:
        with client.send_and_hold(path, body):
            wait_until(lambda: probes)
        wait_until(lambda: not client.server.server_state.connections)
        assert client.get("/status").json()["requests_in_flight"] == 1
        gate.release(100)
        wait_until(lambda: client.get("/status").json()["requests_in_flight"] == 0)
    assert len(probes) == 1
