"""Every command takes the names of the models that Ollama and LM Studio hold."""

import re

import pytest

from gateway.catalog.catalog import load_catalog
from gateway.settings import Settings
from tests.support.gguf_files import llama_cpp_file
from tests.support.hub import REPOSITORY, serve_hub
from tests.support.servers import serve_catalog
from tests.support.shown import facts
from tests.support.stores import LmStudioStore, OllamaStore

NAMES = [
    ("smol:135m", "smol:135m", "Ollama"),
    ("me/pirate", "Me/Pirate:latest", "Ollama"),
    ("ollama://mistral", "mistral:latest", "Ollama"),
    ("solo", "solo", "LM Studio"),
]
BRIEFLY = "--temperature", 0, "--max-tokens", 4


@pytest.fixture(scope="module")
def weights(tiny, tmp_path_factory):
    return llama_cpp_file(tiny("llama"), tmp_path_factory.mktemp("stored") / "m.gguf", "llama")


@pytest.fixture(autouse=True)
def ollama(weights, tmp_path, monkeypatch):
    ollama = OllamaStore(tmp_path / "stores/ollama")
    ollama.add("smol:135m", weights)
    ollama.add("mistral", weights)
    ollama.add("Me/Pirate", weights, system="Be a\npirate.", params={"stop": ["Arr", "\n"]})
    lm_studio = LmStudioStore(tmp_path / "stores/lm-studio")
    lm_studio.add("acme/Solo-GGUF/Solo-Q8_0.gguf", weights)
    monkeypatch.setenv("OLLAMA_MODELS", str(ollama.folder))
    monkeypatch.setenv("LM_STUDIO_HOME", str(lm_studio.home))
    monkeypatch.setenv("STATEROOM_BACKEND", "cpu")
    return ollama


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    with serve_hub(tmp_path / "hub", monkeypatch) as hub:
        yield hub


@pytest.mark.parametrize(("typed", "listed", "store"), NAMES)
def test_it_is_listed_shown_and_pulled_but_never_removed(stateroom, tmp_path, typed, listed, store):
    before = set((tmp_path / "stores").rglob("*"))
    assert re.search(
        rf"^{listed} .* chat +no +\(in {store}\)$", stateroom("list").out, re.MULTILINE
    )
    shown = facts(stateroom("show", typed))
    assert (shown["name"], shown["store"]) == (listed, store)
    assert " is ready" in stateroom("pull", typed).out
    refused = stateroom("rm", typed, "--yes")
    assert refused.status == 1
    assert f"{listed} belongs to {store}" in refused.err
    assert set((tmp_path / "stores").rglob("*")) == before


def test_it_answers_alike_in_this_process_and_on_the_running_server(stateroom, monkeypatch):
    here = stateroom("run", "--model", "me/pirate", *BRIEFLY, "Hi")
    assert (here.status, bool(here.out)) == (0, True)
    catalog = load_catalog(["smol:135m"], Settings(backend="cpu", on_demand=True))
    with serve_catalog(catalog) as server:
        monkeypatch.setenv("STATEROOM_PORT", str(server.base_url.port))
        assert stateroom("run", "--model", "me/pirate", *BRIEFLY, "Hi").out == here.out
        assert stateroom("chat", "solo", *BRIEFLY, stdin=b"Hi\n").status == 0
        loaded = [line.split()[0] for line in stateroom("ps").out.splitlines()[1:]]
    assert loaded == ["smol:135m", "Me/Pirate:latest", "solo"]


@pytest.mark.parametrize("name", ["me/pirate", "mistral"])
@pytest.mark.parametrize("has_server", [False, True])
def test_a_held_name_does_not_begin_a_prompt(stateroom, serve_chat, name, has_server):
    if has_server:
        serve_chat()
    result = stateroom("run", name, "tell", "a", "joke")
    assert (result.status, result.out) == (2, "")
    assert f"--model {name} 'tell a joke'" in result.err


def test_show_has_the_modelfiles_system_message_and_stops(stateroom):
    shown = facts(stateroom("show", "me/pirate"))
    assert (shown["system"], shown["stop"]) == (r'"Be a\npirate."', r'"Arr" "\n"')


def test_a_name_in_both_places_means_to_show_and_rm_what_it_does_to_a_server(
    stateroom, hub, ollama, weights
):
    hub.files = {"M-Q8_0.gguf": weights.read_bytes()}
    assert stateroom("pull", f"{REPOSITORY}:Q8_0").status == 0
    ollama.add(f"hf.co/{REPOSITORY}:Q8_0", weights)
    ollama.add(REPOSITORY, weights)
    assert facts(stateroom("show", "model:Q8_0"))["store"] == "Hugging Face"
    assert "belongs to Ollama" in stateroom("rm", f"{REPOSITORY}:latest", "--yes").err
    assert facts(stateroom("show", f"{REPOSITORY}:Q8_0"))["store"] == "Hugging Face"


def test_a_tag_that_nobody_holds_is_not_dropped_from_the_advice(stateroom):
    advice = stateroom("show", "qwen3:8b").err
    assert "`ollama pull qwen3:8b`" in advice
    assert "`stateroom pull qwen3`" not in advice
