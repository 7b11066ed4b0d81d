import pytest

from tests.support.gguf_files import llama_cpp_file
from tests.support.hub import serve_hub
from tests.support.stores import LmStudioStore, OllamaStore


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    with serve_hub(tmp_path / "hub", monkeypatch) as hub:
        yield hub


@pytest.fixture
def ollama(tmp_path, monkeypatch):
    store = OllamaStore(tmp_path / "my secret disk/ollama")
    monkeypatch.setenv("OLLAMA_MODELS", str(store.folder))
    return store


@pytest.fixture
def lm_studio(tmp_path, monkeypatch):
    store = LmStudioStore(tmp_path / "my secret disk/lm studio")
    monkeypatch.setenv("LM_STUDIO_HOME", str(store.home))
    return store


@pytest.fixture(scope="session")
def weights(tiny, tmp_path_factory):
    return llama_cpp_file(tiny("llama"), tmp_path_factory.mktemp("stored") / "m.gguf", "llama")


@pytest.fixture(scope="session")
def untemplated(tiny, tmp_path_factory):
    """Its tokenizer adds a BOS."""

    def describe(writer):
        del writer.kv_data[0]["tokenizer.chat_template"]
        writer.add_add_bos_token(True)

    path = tmp_path_factory.mktemp("stored") / "m.gguf"
    return llama_cpp_file(tiny("llama"), path, "llama", describe)
