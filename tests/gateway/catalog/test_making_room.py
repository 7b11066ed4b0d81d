"""Who waits for whom, when the budget has no room for every model."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from backends.protocol import LoadError
from backends.system.hardware import Hardware
from gateway.catalog.catalog import Catalog, Entry, load_catalog
from gateway.errors import without_paths
from gateway.settings import Settings
from tests.support.engines import ROOMY
from tests.support.scripted import ScriptedBackend, scripted_model
from tests.support.servers import refusal, serve_catalog, wait_until
from tests.support.waiting import GatedLoader

ENDLESS = {"prompt": "a", "max_tokens": 10**6, "ignore_eos": True, "stream": True, "logprobs": 5}


@contextmanager
def serve_within(budget, **sizes):
    """Only the first is loaded."""
    entries = []
    for name, size in sizes.items():
        loader = GatedLoader(scripted_model(ScriptedBackend(context=10**6), name))
        loader.size = size
        loader.gate.set()
        entries.append(Entry(name, "chat", size, loader))
    entries[0].model = entries[0].loader.model
    catalog = Catalog(entries, ROOMY, Hardware(1), Settings(), budget)
    with serve_catalog(catalog) as client, ThreadPoolExecutor() as client.pool:
        client.entries = {entry.name: entry for entry in entries}
        yield client


def loaded(client):
    return [entry.name for entry in client.catalog.entries if entry.model]


def hold(client, name):
    entry = client.entries[name]
    before = set(entry.leases)
    connection = client.send_and_hold("/v1/completions", ENDLESS | {"model": name})
    wait_until(lambda: set(entry.leases) - before)
    return connection


def await_step(client, step):
    wait_until(lambda: (client.get("/status").json()["loading"] or {}).get("step") == step)


def test_a_client_that_has_left_evicts_nothing():
    with serve_within(1500, a=1000, b=1000) as client:
        with hold(client, "a"):
            with client.send_and_hold("/v1/completions", {"model": "b", "prompt": "a"}):
                await_step(client, "making_room")
            await_step(client, None)
        wait_until(lambda: not client.entries["a"].leases)
        assert client.text(model="a") == "Hello there."
        assert (loaded(client), client.entries["b"].loader.loads) == (["a"], 0)


def test_a_long_stream_holds_up_only_the_load_that_needs_its_room():
    with serve_within(1500, a=1000, b=1000, small=500) as client:
        with hold(client, "a"):
            waiting = client.pool.submit(client.text, model="b")
            await_step(client, "making_room")
            assert client.text(model="small") == "Hello there."
            assert client.text(model="a") == "Hello there."
            assert not waiting.done()
        assert waiting.result() == "Hello there."
        assert loaded(client) == ["b", "small"]


def test_an_idle_model_serves_while_a_load_waits_for_it_and_a_busy_one():
    with serve_within(2000, a=1000, b=1000, large=2000) as client:
        client.text(model="b")
        with hold(client, "a"):
            waiting = client.pool.submit(client.text, model="large")
            await_step(client, "making_room")
            assert client.text(model="b") == "Hello there."
        assert waiting.result() == "Hello there."
        assert loaded(client) == ["large"]


def test_requests_that_overlap_cannot_keep_a_load_waiting_for_ever():
    with serve_within(1500, a=1000, b=1000) as client:
        with hold(client, "a") as before:
            waiting = client.pool.submit(client.text, model="b")
            await_step(client, "making_room")
            with hold(client, "a"):
                before.close()
                wait_until(lambda: len(client.entries["a"].leases) == 1)
                later = client.pool.submit(client.text, model="a")
                stages = lambda: [r["stage"] for r in client.get("/status").json()["requests"]]  # noqa: E731
                wait_until(lambda: stages().count("loading") == 2)
        assert waiting.result() == later.result() == "Hello there."
        assert [entry.loader.loads for entry in client.catalog.entries] == [1, 1]


def test_a_model_gets_its_room_back_from_a_load_that_fails_and_gives_it_up_only_once():
    with serve_within(1500, a=1000, b=1000) as client:
        a, b = (entry.loader for entry in client.catalog.entries)
        model = b.model
        b.model = None
        for _ in range(3):
            error = refusal(client.complete(model="b"), 503)
            assert (error["code"], error["type"]) == ("model_not_loaded", "server_error")
            assert "damaged" in error["message"]
            assert loaded(client) == ["a"]
        assert (a.loads, b.loads) == (1, 1)

        b.model = model
        b.identity = "mended"
        assert client.text(model="b") == "Hello there."


def test_clients_that_wait_together_share_one_load():
    with serve_within(1500, a=1000, b=1000) as client:
        loader = client.entries["b"].loader
        loader.gate = threading.Event()
        replies = [client.pool.submit(client.text, model="b") for _ in range(4)]
        wait_until(lambda: client.get("/status").json()["requests_in_flight"] == 4)
        loader.gate.set()
        assert [reply.result() for reply in replies] == ["Hello there."] * 4
        assert loader.loads == 1


def test_a_draft_model_counts_in_the_budget(tiny):
    folder = str(tiny("llama"))
    size = load_catalog([folder], Settings(backend="cpu")).entries[0].size
    with_draft = {"backend": "cpu", "draft_model": folder}
    assert load_catalog([folder], Settings(**with_draft)).entries[0].size == 2 * size
    with pytest.raises(LoadError, match="raise --model-memory"):
        load_catalog([folder], Settings(**with_draft, model_memory=int(1.5 * size)))


@pytest.mark.parametrize("lost", ["*.safetensors", "config.json", "."])
def test_a_failed_reload_is_the_servers_fault_and_shows_no_path(tiny, tmp_path, lost):
    folder = shutil.copytree(tiny("llama"), tmp_path / "private folder" / "poet")
    catalog = load_catalog([str(folder)], Settings(backend="cpu", keep_alive=0.05))
    with serve_catalog(catalog) as client:
        wait_until(lambda: not loaded(client))
        if lost == ".":
            shutil.rmtree(folder)
        else:
            next(folder.glob(lost)).write_text("damaged")
        response = client.complete()
        shown = client.post("/api/show", json={"model": "poet"})
    assert refusal(response, 503)["message"].startswith("Cannot load poet: ")
    for text in (response.text, shown.text):
        assert "private" not in text
        assert tmp_path.name not in text


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("no file '/srv/models/a.gguf' here", "no file 'a.gguf' here"),
        (r"C:\models\big\a.gguf is cut", "a.gguf is cut"),
        ("/srv/my models/a/b.json: bad", "b.json: bad"),
        ("pull owner/repo from https://huggingface.co/owner/repo", None),
        ("1/2 of a and/or b", None),
    ],
)
def test_a_message_loses_its_folders_and_nothing_else(message, expected):
    assert without_paths(message, Path("/srv/my models")) == (expected or message)
