"""What a start does before its first token. Imports are most of it, so they are counted."""

import asyncio
import json

import httpx
import huggingface_hub
import pytest

from backends.checkpoint.hub.files import ModelFiles
from gateway.http import routes
from tests.support.gguf_files import llama_cpp_file
from tests.support.hub import COMMIT, REPOSITORY, serve_hub
from tests.support.scripted import ScriptedBackend, scripted_model
from tests.support.servers import serve_models, serve_process

NOT_FOR_A_FIRST_CHAT = {
    "gateway.dialects.anthropic",
    "gateway.dialects.libretranslate",
    "gateway.dialects.ollama.decode",
    "gateway.dialects.openai.responses",
    "gateway.http.routes",
    "gguf",
    "httpx",
    "httpx2",
    "huggingface_hub.errors",
    "huggingface_hub.hf_api",
    "llguidance",
    "PIL",
    "rich.console",
    "yaml",
}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with serve_hub(tmp_path / "hub", monkeypatch) as hub:
        yield hub


def test_a_first_chat_imports_no_other_dialect_and_no_client_of_the_hub(hub, tiny, tmp_path):
    file = llama_cpp_file(tiny("llama"), tmp_path / "m.gguf", "llama")
    hub.files = {"M-Q8_0.gguf": file.read_bytes()}
    huggingface_hub.snapshot_download(REPOSITORY)
    env = {
        "HF_HUB_CACHE": str(tmp_path / "hub"),
        "HF_HUB_OFFLINE": "1",
        "PYTHONPROFILEIMPORTTIME": "1",
    }
    with serve_process(f"{REPOSITORY}:Q8_0", "--backend", "cpu", env=env) as client:
        assert client.get("/health").status_code == 200
        assert client.get("/v1/models").status_code == 200
        assert client.chat(max_tokens=1).status_code == 200
        imported = {line.split("|")[-1].strip() for line in client.log.read_text().splitlines()}
    assert "gateway.dialects.openai.chat.decode" in imported
    assert imported & NOT_FOR_A_FIRST_CHAT == set()


def test_requests_that_come_together_build_the_other_routes_once(monkeypatch):
    builds = []
    all_routes = routes.all_routes
    monkeypatch.setattr(routes, "all_routes", lambda limits: builds.append(1) or all_routes(limits))

    async def ask_together(url):
        async with httpx.AsyncClient(base_url=url, trust_env=False) as client:
            return await asyncio.gather(*(client.get("/api/version") for _ in range(8)))

    with serve_models(scripted_model(ScriptedBackend())) as client:
        replies = asyncio.run(ask_together(client.url))
    assert [reply.status_code for reply in replies] == [200] * 8
    assert len(builds) == 1


def test_a_slash_after_a_first_route_is_left_to_the_whole_table():
    with serve_models(scripted_model(ScriptedBackend())) as client:
        paths = ["/v1/models/", "/health/", "/static/index.html/"]
        replies = [httpx.get(client.url + path, trust_env=False) for path in paths]
    assert [reply.status_code for reply in replies] == [200, 307, 307]


@pytest.mark.parametrize("revision", [None, "main", COMMIT])
def test_the_cache_is_read_as_the_hubs_client_wrote_it(hub, revision):
    hub.files = {"a.gguf": b"a", "more/b.gguf": b"b"}
    folder = huggingface_hub.snapshot_download(REPOSITORY, allow_patterns=["a.gguf"])
    files = ModelFiles(REPOSITORY, revision, download=False)
    assert str(files.folder) == folder
    assert files.names() == set(hub.files)


def test_a_listing_in_a_later_form_is_left_to_the_hubs_client(hub):
    hub.files = {"a.gguf": b"a", "b.gguf": b"b"}
    huggingface_hub.snapshot_download(REPOSITORY, allow_patterns=["a.gguf"])
    # The client still has the listing in memory, so it stands for one that knows this form.
    (tree,) = hub.snapshot.parents[1].glob("trees/*.json")
    tree.write_text(json.dumps({"format_version": 2, "files": ["other"]}))
    assert ModelFiles(REPOSITORY, download=False).names() == set(hub.files)
