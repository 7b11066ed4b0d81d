"""Clients that leave, and steps that fail."""

import threading
from dataclasses import replace

import openai
import pytest

from backends.protocol import DeviceLost
from tests.support.engines import ROOMY
from tests.support.scripted import POISON, ScriptedBackend, scripted_model
from tests.support.servers import refusal, serve_models, wait_until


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


def test_if_the_device_thread_dies_requests_and_health_fail(monkeypatch):
    with serve_models(scripted_model()) as client:
        assert client.get("/health").json() == {"status": "ok"}
        monkeypatch.setattr(client.engine.scheduler, "step", lambda: 1 / 0)
        assert "engine has stopped" in refusal(client.chat(), 503)["message"]
        assert client.get("/health").status_code == 503


def test_a_lost_device_fails_the_stream_and_ends_the_server(monkeypatch):
    def lose_device(_):
        raise DeviceLost("illegal memory access")

    model = scripted_model()
    monkeypatch.setattr(model.backend, "submit", lose_device)
    with serve_models(model) as client:
        assert "illegal memory access" in client.chat(stream=True).text
        wait_until(lambda: client.engine.device_lost and client.server.should_exit)
