"""Ollama's names and listings, how long a model stays loaded, and the guards on its routes."""

import math
import shutil
from datetime import UTC, datetime

import pytest
from huggingface_hub import constants
from pydantic import TypeAdapter

from gateway.catalog.catalog import load_catalog
from gateway.dialects.ollama.keep_alive import KeepAlive
from gateway.http.ollama_routes import ollama_routes
from gateway.settings import Settings
from tests.support.ollama import chat, error, generate, reply
from tests.support.scripted import scripted_model
from tests.support.servers import serve_catalog, serve_models, wait_until


@pytest.fixture
def on_demand(tiny, tmp_path, monkeypatch):
    """Its cache has a good model and a damaged one, and neither is loaded."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    for name in ("good", "damaged"):
        repository = tmp_path / f"models--acme--{name}"
        snapshot = shutil.copytree(tiny("llama"), repository / "snapshots" / ("0" * 40))
        (repository / "refs").mkdir()
        (repository / "refs/main").write_text("0" * 40)
    (snapshot / "chat_template.jinja").write_text("{% if")
    with serve_catalog(load_catalog([], Settings(on_demand=True, backend="cpu"))) as server:
        yield server


def listed(server, path):
    return {model["name"]: model for model in reply(server.get(path))["models"]}


def seconds_left(server):
    (model,) = listed(server, "/api/ps").values()
    return (datetime.fromisoformat(model["expires_at"]) - datetime.now(UTC)).total_seconds()


def test_a_model_is_described_without_a_load_as_it_is_with_one(on_demand):
    assert listed(on_demand, "/api/tags").keys() == {"acme/good:latest", "acme/damaged:latest"}
    before = reply(on_demand.post("/api/show", json={"model": "good:latest"}))
    assert listed(on_demand, "/api/ps") == {}
    assert before["model_info"]["llama.context_length"] == 512

    assert reply(generate(on_demand, "", model="good"))["done_reason"] == "load"
    after = reply(on_demand.post("/api/show", json={"model": "good"}))
    assert after | {"parameters": ""} == before | {"parameters": ""}
    loaded = listed(on_demand, "/api/ps")["acme/good:latest"]
    assert loaded["details"] == before["details"]
    assert (loaded["context_length"], loaded["size_vram"]) == (512, 0)


def test_a_damaged_model_does_not_fail_an_editor_that_asks_about_all(on_demand):
    shown = reply(on_demand.post("/api/show", json={"model": "damaged"}))
    assert shown["capabilities"] == []
    assert shown["warnings"] == [error(chat(on_demand, model="damaged"), 503)]


def test_the_latest_request_says_how_long_a_model_stays(on_demand):
    one_token = {"model": "good", "options": {"num_predict": 1}}
    reply(chat(on_demand, [], model="good", keep_alive="2h"))
    assert 3600 < seconds_left(on_demand) <= 7200
    reply(chat(on_demand, **one_token, keep_alive=-1))
    assert seconds_left(on_demand) > 10**9

    assert reply(chat(on_demand, [], model="good", keep_alive=0))["done_reason"] == "unload"
    wait_until(lambda: not listed(on_demand, "/api/ps"))
    assert reply(chat(on_demand, **one_token, keep_alive=0))["eval_count"] == 1
    wait_until(lambda: not listed(on_demand, "/api/ps"))


@pytest.mark.parametrize(
    ("given", "seconds"),
    [
        (1.5, 1.5),
        ("0", 0),
        ("1h30m", 5400),
        ("250ms", 0.25),
        ("-1m", math.inf),
        (10**400, math.inf),
    ],
)
def test_a_duration_is_read_as_go_writes_it(given, seconds):
    assert TypeAdapter(KeepAlive).validate_python(given) == seconds


def test_a_name_means_the_same_with_latest_and_without_on_every_route():
    names = ["acme/Plain", "tagged:latest", "sized:7b"]
    with serve_models(*(scripted_model(name=name) for name in names)) as server:
        assert list(listed(server, "/api/tags")) == ["acme/Plain:latest", *names[1:]]
        for asked, served in [("plain:latest", names[0]), ("tagged", names[1]), (names[2],) * 2]:
            assert reply(chat(server, model=asked))["model"] == asked
            assert reply(server.chat(model=asked))["model"] == served
        for asked in ("sized", "plain:7b"):
            assert "Served: acme/Plain" in error(chat(server, model=asked, stream=True), 404)
            assert error(server.post("/api/show", json={"model": asked}), 404)


def test_every_route_is_behind_the_key_the_host_and_the_origin():
    key = {"authorization": "Bearer secret"}
    with serve_models(scripted_model(), api_key=["secret"]) as server:
        for route in ollama_routes():

            def send(headers, route=route):
                return server.request(route.method, route.path, headers=headers, json={})

            assert "API key" in error(send({}), 401)
            assert "--allow-host" in error(send(key | {"host": "other.example"}), 403)
            assert "--allow-origin" in error(send(key | {"origin": "https://other.example"}), 403)
            assert send(key).status_code not in (401, 403)


def test_what_apps_probe_is_answered():
    with serve_models(scripted_model()) as server:
        version = reply(server.get("/api/version"))["version"]
        assert tuple(map(int, version.split("."))) >= (0, 6, 4)  # VS Code refuses an older one
        for path in ("/", "/api/version", "/api/tags"):
            assert server.head(path).status_code == 200
        assert "/api/status" in error(server.get("/api/status"), 404)
        assert error(server.get("/api/chat"), 405)

        on_ollamas_port = {"host": "localhost:11434"}
        assert server.get("/", headers=on_ollamas_port).text == "Ollama is running"
        assert "<html" in server.get("/", headers=on_ollamas_port | {"accept": "text/html"}).text
        assert "<html" in server.get("/").text
