"""`show` tells what a server would, from the files alone. `ps` tells what one is doing."""

import re
import threading

import huggingface_hub
import pytest

from backends.checkpoint.stores.stored_model import StoredModel
from backends.loader.cached_models import CachedModel
from gateway.catalog.catalog import load_catalog
from gateway.settings import ModelEntry, Settings
from tests.support.gguf_files import llama_cpp_file
from tests.support.hub import REPOSITORY, files_in, serve_hub
from tests.support.servers import serve_catalog, user
from tests.support.shown import facts


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with serve_hub(tmp_path / "hub", monkeypatch) as hub:
        yield hub


def test_a_downloaded_model_is_shown_with_no_load_and_no_request(stateroom, hub, tiny, monkeypatch):
    hub.files = files_in(tiny("llama")) | {"generation_config.json": b'{"temperature": 0.25}'}
    huggingface_hub.snapshot_download(REPOSITORY)
    requests = hub.requests
    monkeypatch.setattr("gateway.catalog.loader.load_backend", lambda *_: pytest.fail("it loaded"))
    shown = facts(stateroom("show", "MODEL"))
    assert shown["name"] == REPOSITORY
    assert (shown["family"], shown["kind"], shown["store"]) == ("llama", "chat", "Hugging Face")
    assert shown["temperature"] == "0.25"
    assert {name for name in hub.files if name.endswith(".safetensors")} < shown.keys()

    absent = stateroom("show", "acme/other")
    assert (absent.status, absent.out) == (1, "")
    assert "stateroom pull acme/other" in absent.err
    assert hub.requests == requests


def test_a_tag_shows_its_own_gguf_file_and_warns_of_it_once(stateroom, hub, tiny, tmp_path, caplog):
    content = llama_cpp_file(tiny("llama"), tmp_path / "m.gguf", "llama").read_bytes()
    hub.files = {"M-Q8_0.gguf": content, "M-F32.gguf": content + bytes(32)}
    huggingface_hub.snapshot_download(REPOSITORY)
    shown = facts(stateroom("show", f"{REPOSITORY}:f32"))
    assert [name for name in shown if name.endswith(".gguf")] == ["M-F32.gguf"]
    assert caplog.text.count("names no pre-tokenizer") == 1


def test_a_model_that_cannot_start_is_shown_with_the_reason(stateroom, hub, tiny):
    hub.files = {name: raw for name, raw in files_in(tiny("llama")).items() if "safet" not in name}
    hub.files["pytorch_model.bin"] = b"never unpickled"
    huggingface_hub.snapshot_download(REPOSITORY)
    assert "--allow-pickle" in facts(stateroom("show", REPOSITORY))["cannot start"]


@pytest.mark.parametrize("kind", ["chat", "translation", "embedding"])
def test_the_files_tell_what_the_server_does_of_the_loaded_model(
    stateroom, hub, tiny, tiny_embedder, kind
):
    folder = {"chat": tiny("llama"), "translation": tiny("madlad")}.get(kind)
    folder = folder or tiny_embedder("bert")
    from_files = facts(stateroom("show", folder))
    catalog = load_catalog([ModelEntry(model=str(folder), alias="mine")], Settings(backend="cpu"))
    with serve_catalog(catalog) as server:
        served = facts(stateroom("show", "mine", "--port", server.base_url.port))
        assert facts(stateroom("show", "mine", "--url", server.url)) == served
    assert from_files["kind"] == kind
    for name in served.keys() - {"name", "url", "loaded", "size"}:
        assert from_files[name] == served[name], name


def test_the_list_names_each_store_and_keeps_other_lines_out_of_its_table(
    stateroom, tmp_path, monkeypatch
):
    stored = StoredModel("Ollama", "llama3.2:latest", "llama3.2:latest", [], tmp_path)
    models = [
        CachedModel("acme/model", tmp_path, 10**9, "chat", None),
        CachedModel(stored.name, tmp_path, 2 * 10**9, "chat", None, stored),
    ]
    monkeypatch.setattr("gateway.cli.downloads.cached_models", lambda **_: models)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (tmp_path / "stateroom/kernels").mkdir(parents=True)
    (tmp_path / "stateroom/kernels" / ("a" * 64)).write_bytes(bytes(3000))
    result = stateroom("list")
    assert [line.split() for line in result.out.splitlines()] == [
        ["MODEL", "SIZE", "KIND", "LOADED"],
        ["acme/model", "1.00", "GB", "chat", "no"],
        ["llama3.2:latest", "2.00", "GB", "chat", "no", "(in", "Ollama)"],
    ]
    assert "own caches take 3.0 kB" in result.err


def test_ps_shows_a_model_idle_and_then_busy_with_its_request(stateroom, serve_chat):
    server = serve_chat()
    header, idle = stateroom("ps").out.splitlines()
    assert header.split()[:2] == ["MODEL", "SIZE"]
    assert re.fullmatch(r"acme/Scripted .* 512 +never +idle", idle)

    server.backend.gate = threading.Semaphore(0)
    with server.send_and_hold("/v1/chat/completions", {"messages": user("Hi")}):
        server.backend.entered.acquire()
        lines = stateroom("ps", "--url", server.url).out.splitlines()
        server.backend.gate.release(100)
    assert lines[1].endswith("busy (1)")
    assert re.match(r"req_\w+ +acme/Scripted +/v1/chat/completions +(queued|reading)", lines[-1])


def test_ps_says_when_an_idle_model_will_be_unloaded(stateroom, tiny):
    catalog = load_catalog([str(tiny("llama"))], Settings(backend="cpu", keep_alive=5 * 3600))
    with serve_catalog(catalog) as server:
        assert "in 5 h" in stateroom("ps", "--url", server.url).out


def test_ps_fails_when_no_server_runs(stateroom):
    result = stateroom("ps")
    assert (result.status, result.out) == (1, "")
    assert "stateroom serve" in result.err
