import json
import logging
import socket
import sys
import threading

import psutil
import pytest

from backends.protocol import LoadError
from gateway.http.access import AccessPolicy
from gateway.settings import Settings
from tests.support.scripted import ScriptedBackend, scripted_model
from tests.support.servers import refusal, serve_models, serve_process, user, wait_until

ONE, TWO = {"Authorization": "Bearer one"}, {"x-api-key": "two"}
CHAT = {"messages": user("a secret prompt"), "max_tokens": 1}


@pytest.fixture(scope="module")
def keyed(tmp_path_factory):
    keys = tmp_path_factory.mktemp("keys") / "keys.txt"
    keys.write_text("# ours\r\ntwo\r\n", encoding="utf-16")
    allowed = {"allow_origin": ["https://ui.example"], "allow_host": ["proxy.example"]}
    with serve_models(scripted_model(), api_key=["one"], api_key_file=keys, **allowed) as client:
        yield client


def chat(client, **headers):
    return client.post("/v1/chat/completions", json=CHAT, headers=headers)


@pytest.mark.parametrize(
    "path", ["/v1/models", "/models", "/metrics", "/status", "/openapi.json", "/languages"]
)
def test_a_key_guards_all_but_health_and_the_page(keyed, path):
    statuses = [keyed.get(path, headers=h).status_code for h in ({}, {"x-api-key": "on"}, ONE, TWO)]
    assert statuses == [401, 401, 200, 200]
    assert [keyed.get(open_).status_code for open_ in ("/health", "/", "/static/main.js")] == [
        200
    ] * 3


def test_the_key_is_a_field_only_on_libretranslates_routes(keyed):
    form = {"q": "a", "source": "en", "target": "de"}
    assert keyed.post("/translate", data=form | {"api_key": "one"}).status_code == 200
    assert keyed.request("GET", "/languages", data={"api_key": "two"}).status_code == 200
    assert keyed.post("/translate", data=form | {"api_key": "no"}).json() == {
        "error": "A valid API key is needed."
    }
    assert keyed.post("/v1/chat/completions", json=CHAT | {"api_key": "one"}).status_code == 401


def test_prefixes_and_stored_responses_are_private_to_their_key(keyed):
    def cached(key):
        body = {"prompt": "a private start", "max_tokens": 1}
        return keyed.post("/v1/completions", json=body, headers=key).json()["usage"][
            "prompt_tokens_details"
        ]["cached_tokens"]

    assert [cached(ONE), cached(TWO), cached(ONE)] == [0, 0, 14]
    path = (
        "/v1/responses/"
        + keyed.post("/v1/responses", json={"input": "a"}, headers=ONE).json()["id"]
    )
    assert [keyed.get(path, headers=key).status_code for key in (ONE, TWO)] == [200, 404]


@pytest.mark.parametrize(
    "origin", ["http://localhost:3000", "http://[::1]:1", "https://ui.example"]
)
def test_an_allowed_origin_gets_its_headers_on_preflights_and_errors(keyed, origin):
    preflight = keyed.options(
        "/v1/chat/completions", headers={"Origin": origin, "Access-Control-Request-Headers": "x-a"}
    )
    assert (preflight.status_code, preflight.headers["access-control-allow-headers"]) == (
        204,
        "x-a",
    )
    for response in (chat(keyed, Origin=origin), chat(keyed, Origin=origin, **ONE)):
        assert response.headers["access-control-allow-origin"] == origin


@pytest.mark.parametrize(
    "origin",
    ["https://pages.example", "null", "http://localhost.example", "http://[", "http://ui.example"],
)
def test_a_foreign_origin_is_refused(keyed, origin):
    response = chat(keyed, Origin=origin, **ONE)
    assert "--allow-origin" in refusal(response, 403)["message"]
    assert "access-control-allow-origin" not in response.headers


def test_on_loopback_a_foreign_host_is_refused(keyed):
    assert (
        chat(
            keyed, Host="rebound.example:8000", Origin="http://rebound.example:8000", **ONE
        ).status_code
        == 403
    )
    assert (
        chat(keyed, Host="proxy.example", Origin="https://proxy.example", **ONE).status_code == 200
    )


def test_an_open_address_needs_a_key_or_a_flag():
    with pytest.raises(LoadError, match="--allow-no-key"):
        AccessPolicy(Settings(host="0.0.0.0"))
    assert AccessPolicy(Settings(host="0.0.0.0", allow_no_key=True)).tenant([]) == ""


def test_logs_and_metrics_count_a_request_and_hold_none_of_its_text(keyed, caplog):
    caplog.set_level(logging.INFO, "gateway")
    assert chat(keyed, **ONE, **{"x-request-id": "mine-1"}).headers["x-request-id"] == "mine-1"
    wait_until(lambda: "id=mine-1 method=POST route=/v1/chat/completions status=200" in caplog.text)
    metrics = keyed.get("/metrics", headers=ONE).text
    assert 'stateroom_time_to_first_token_seconds_count{model="acme/Scripted"}' in metrics
    assert "stateroom_prefix_cache_bytes" in metrics
    assert not any(text in caplog.text + metrics for text in ("secret", "Bearer"))


@pytest.fixture(scope="module")
def client(tiny):
    """A process that may take 400 MB more than at rest, and ten seconds for an answer."""
    with serve_process(tiny("llama"), "--backend", "cpu", "--body-timeout", 1) as client:
        client.timeout = 10
        client.chat()
        if sys.platform == "linux":
            process = psutil.Process(client.process.pid)
            process.rlimit(psutil.RLIMIT_DATA, (process.memory_info().data + 400 * 2**20,) * 2)
        yield client


@pytest.mark.parametrize(
    ("path", "fields", "flag"),
    [
        ("/v1/chat/completions", {"messages": user("a") * 4097}, "--max-messages"),
        ("/v1/responses", {"input": user("a") * 4097}, "--max-messages"),
        ("/v1/chat/completions", {"tools": [{}] * 513}, "--max-tools"),
        ("/v1/chat/completions", {"response_format": {"a": "b" * 2**20}}, "--max-schema-size"),
        ("/v1/chat/completions", {"metadata": json.loads("[" * 70 + "]" * 70)}, "--max-json-depth"),
        ("/v1/chat/completions", {"n": 129}, "--max-choices"),
        ("/v1/chat/completions", {"stop": ["a"] * 257}, "--max-stops"),
        ("/v1/completions", {"prompt": ["a"] * 1025, "n": 2}, "--max-batch"),
        ("/v1/embeddings", {"input": ["a"] * 2049}, "--max-batch"),
        (
            "/translate",
            {"text": "a" * 1_000_001, "translate_to": "de", "translate_from": "en"},
            "--max-document",
        ),
        ("/v1/completions", {"prompt": "a " * 7_000_000}, "the first 131072 characters"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_limit_is_refused_with_its_flag(client, path, fields, flag):
    assert flag in refusal(client.post(path, json=CHAT | fields))["message"]


@pytest.mark.parametrize(("length", "status"), [(2**30, b" 413 "), (10, b" 408 ")])
def test_a_huge_or_a_slow_body_is_refused_without_being_awaited(client, length, status):
    with socket.create_connection(
        (client.base_url.host, client.base_url.port), timeout=30
    ) as connection:
        connection.sendall(
            b"POST /tokenize HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n{" % length
        )
        assert status in connection.recv(100)


def test_a_chunked_body_has_the_same_limit(client):
    chunks = (b" " * 2**20 for _ in range(Settings().max_body_size // 2**20 + 1))
    assert refusal(client.post("/tokenize", content=chunks), 413)


def test_a_full_queue_is_429_while_health_answers():
    backend = ScriptedBackend()
    backend.gate = threading.Semaphore(0)
    with serve_models(scripted_model(backend), max_queue=1) as client:
        with client.send_and_hold("/v1/completions", {"prompt": "a"}):
            assert backend.entered.acquire(timeout=30)
            refused = client.complete()
            assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
            assert client.get("/health").status_code == 200
        backend.gate.release(1000)
        wait_until(lambda: client.complete().status_code == 200)


def test_a_large_batch_does_not_starve_a_chat():
    backend = ScriptedBackend()
    with serve_models(scripted_model(backend)) as client:
        batch = {"prompt": ["a"] * 2000, "max_tokens": 400, "ignore_eos": True}
        with client.send_and_hold("/v1/completions", batch):
            assert backend.entered.acquire(timeout=30)
            assert client.said() == "Hello there."
            assert len(backend.prompts) < 500


def test_a_reader_that_stalls_is_paused_then_dropped_while_others_go_on():
    backend = ScriptedBackend(context=10**6)
    with serve_models(scripted_model(backend), stall_timeout=3) as client:
        body = {
            "prompt": "a",
            "max_tokens": 10**6,
            "ignore_eos": True,
            "logprobs": 20,
            "n": 8,
            "stream": True,
        }
        with client.send_and_hold("/v1/completions", body):
            wait_until(
                lambda: any(generator.paused for generator in client.engine.scheduler.generators)
            )
            assert client.said() == "Hello there."
            wait_until(lambda: not client.engine.scheduler.generators)
