"""What /status, the log and the metrics say of a request that waits, or whose client leaves."""

import logging
import threading
from dataclasses import replace

import pytest

from gateway.catalog.model import EmbeddingModel
from tests.support.embedders import RecordingEmbedder
from tests.support.engines import ROOMY
from tests.support.scripted import POISON, ScriptedBackend, byte_vocabulary, scripted_model
from tests.support.servers import serve_models, wait_until
from tests.support.waiting import serve_unloaded, shorten_waits

ROUTE = "/v1/completions"
LONG = {"prompt": [97] * 200, "max_tokens": 50}  # four passes


@pytest.fixture
def logged(caplog):
    """Waits for a line of the log with these values, and returns all of its fields."""
    caplog.set_level(logging.INFO, "gateway")

    def find(**wanted):
        lines = (getattr(record, "fields", {}) for record in caplog.records)
        return next((line for line in lines if wanted.items() <= line.items()), None)

    return lambda **wanted: wait_until(lambda: find(**wanted))


@pytest.fixture
def gated():
    backend = ScriptedBackend("x" * 50, step_tokens=64)
    backend.gate = threading.Semaphore(0)
    limits = replace(ROOMY, max_running=1)
    with serve_models(scripted_model(backend), limits=limits) as client:
        client.allow_passes = backend.gate.release
        yield client
        backend.gate.release(1000)


def shown(client, **wanted):
    def find():
        requests = client.get("/status").json()["requests"]
        return next((each for each in requests if wanted.items() <= each.items()), None)

    return wait_until(find)


def counted(client):
    return client.get("/metrics").text.splitlines()


def test_status_and_the_log_follow_a_prompt_as_it_is_read(gated, logged, monkeypatch):
    shorten_waits(monkeypatch)
    with gated.send_and_hold(ROUTE, LONG):
        for read in (0, 64, 128, 192):
            progress = {"stage": "reading", "read_tokens": read, "prompt_tokens": 200}
            assert shown(gated, **progress)["id"] == logged(**progress)["id"]
            gated.allow_passes()
        shown(gated, stage="writing", read_tokens=200, completion_tokens=1)
        gated.allow_passes(1000)
        assert "stage" not in logged(route=ROUTE, status=200, completion_tokens=50)
    assert gated.get("/status").json()["requests"] == []


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("passes", "stage", "read", "written"), [(2, "reading", 128, 0), (6, "writing", 200, 3)]
)
def test_an_abandoned_request_is_a_499_with_the_work_done(
    gated, logged, stream, passes, stage, read, written
):
    progress = {"stage": stage, "read_tokens": read, "completion_tokens": written}
    with gated.send_and_hold(ROUTE, LONG | {"stream": stream}):
        gated.allow_passes(passes)
        shown(gated, **progress)
    logged(route=ROUTE, status=499, prompt_tokens=200, **progress)
    metrics = counted(gated)
    assert f'stateroom_requests_total{{route="{ROUTE}",status="499"}} 1.0' in metrics
    assert not any(f'route="{ROUTE}",status="200"' in line for line in metrics)
    assert f'stateroom_prompt_tokens_total{{model="acme/Scripted"}} {read}.0' in metrics


@pytest.mark.parametrize("stream", [False, True])
def test_a_request_that_is_abandoned_in_the_queue_is_a_499(gated, logged, stream):
    with gated.send_and_hold(ROUTE, LONG):
        shown(gated, stage="reading")
        with gated.send_and_hold(ROUTE, {"prompt": [98] * 7, "stream": stream}):
            shown(gated, stage="queued")
        logged(status=499, stage="queued", prompt_tokens=7, read_tokens=0)


@pytest.mark.parametrize(("stream", "has_opened"), [(False, False), (True, False), (True, True)])
def test_a_request_that_is_abandoned_in_a_load_is_a_499_at_once(
    logged, monkeypatch, stream, has_opened
):
    shorten_waits(monkeypatch)
    if not has_opened:
        monkeypatch.setattr("gateway.http.streaming.HOLD_STATUS_SECONDS", 60)
    with serve_unloaded(scripted_model()) as client:
        with client.send_and_hold(ROUTE, LONG | {"stream": stream}) as connection:
            if has_opened:
                assert connection.recv(12) == b"HTTP/1.1 200"
            wait_until(lambda: client.loader.loads)
            assert shown(client, stage="loading")["id"] == logged(stage="loading")["id"]
        logged(status=499, stage="loading", model="acme/Scripted")
        status = client.get("/status").json()
        assert status["requests_in_flight"] == 0
        assert status["loading"]["model"] == "acme/Scripted"
        assert status["loading"]["step"] == "reading_weights"
        client.loader.gate.set()
        wait_until(lambda: client.get("/status").json()["loading"] is None)


def test_abandoned_embeddings_are_a_499_with_the_tokens_read(logged):
    gate = threading.Semaphore(1)
    embedder = RecordingEmbedder(2, 64, step_tokens=4)  # a pass for each text
    embedder.gate = gate
    with serve_models(EmbeddingModel("acme/Embedder", embedder, byte_vocabulary(), 64)) as client:
        with client.send_and_hold("/v1/embeddings", {"input": ["abc", "defg"]}):
            shown(client, stage="reading", read_tokens=3)
        logged(status=499, prompt_tokens=7, read_tokens=3)
        gate.release()


def test_a_stream_that_fails_is_logged_with_its_fault(logged):
    with serve_models(scripted_model(ScriptedBackend([97, POISON]))) as client:
        assert client.complete(stream=True).status_code == 200
        logged(route=ROUTE, status=500, stage="writing")


def test_a_client_that_hangs_up_on_the_last_event_was_served(logged):
    body = {"input": "Hi", "stream": True}
    with (
        serve_models(scripted_model()) as client,
        client.stream("POST", "/v1/responses", json=body) as response,
    ):
        assert "event: response.completed" in response.iter_lines()
    assert logged(route="/v1/responses")["status"] == 200


def test_status_shows_a_key_only_its_own_requests():
    with serve_unloaded(scripted_model(), api_key=["one", "two"]) as client:
        one = {"authorization": "Bearer one"}
        asking = threading.Thread(target=lambda: client.post(ROUTE, json=LONG, headers=one))
        asking.start()
        wait_until(lambda: client.get("/status", headers=one).json()["requests"])
        seen = client.get("/status", headers={"authorization": "Bearer two"}).json()
        client.loader.gate.set()
        asking.join()
    assert (seen["requests"], seen["requests_in_flight"]) == ([], 1)
