"""What is found in Ollama's and LM Studio's folders, and which model a name means."""

import json
import os

import pytest
from huggingface_hub import constants

from backends.checkpoint.checkpoint import Source
from backends.checkpoint.stores import folders, lookup
from backends.loader.cached_models import cached_models
from backends.loader.gather_files import gather_files
from backends.loader.open_checkpoint import open_checkpoint
from backends.protocol import LoadError
from tests.support.gguf_files import llama_cpp_file
from tests.support.hub import REPOSITORY, files_in
from tests.support.stores import DEFAULT_HOST, LmStudioStore, OllamaStore


def listed():
    return [model.name for model in cached_models()]


def gathered(name, download=False):
    return gather_files(Source(name), download=download)


def store_of(name, download=False):
    stored = gathered(name, download).stored
    return stored.store if stored else "Hugging Face"


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.delenv("OLLAMA_MODELS")
    monkeypatch.delenv("LM_STUDIO_HOME")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(folders, "OLLAMA_SERVICE_FOLDER", tmp_path / "service")
    monkeypatch.setattr(folders.sys, "platform", "linux")
    return tmp_path


def test_the_suite_does_not_see_the_stores_in_a_developers_home(weights, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    OllamaStore(tmp_path / ".ollama/models").add("a", weights)
    LmStudioStore(tmp_path / ".lmstudio").add("p/b/b.gguf", weights)
    assert listed() == []


def test_ollamas_folders_are_the_users_and_the_services_unless_it_is_moved(
    home, weights, monkeypatch
):
    OllamaStore(home / ".ollama/models").add("both", weights)
    OllamaStore(home / "service").add("both", weights)
    OllamaStore(home / "service").add("shared", weights)
    OllamaStore(home / "moved").add("moved", weights)
    assert listed() == ["both:latest", "shared:latest"]
    assert gathered("both").weights[0].is_relative_to(home / ".ollama")
    monkeypatch.setenv("OLLAMA_MODELS", '"~/moved"')
    assert listed() == ["moved:latest"]


def test_lm_studios_folder_follows_its_pointer_and_its_settings(home, weights):
    for name, folder in [("new", ".lmstudio"), ("old", ".cache/lm-studio"), ("far", "far")]:
        LmStudioStore(home / folder).add(f"p/{name}/m.gguf", weights)
    LmStudioStore(home / "disk").add("p/moved/m.gguf", weights)
    assert listed() == ["old", "new"]
    (home / ".lmstudio-home-pointer").write_text(f"{home / 'far'}\n")
    (home / "far/settings.json").write_text("{damaged")
    assert listed() == ["far"]
    settings = {"downloadsFolder": str(home / "disk/models")}
    (home / "far/settings.json").write_text(json.dumps(settings))
    assert listed() == ["moved"]


def test_ollamas_models_are_named_as_it_lists_them(ollama, weights):
    names = ["hf.co/Acme/M-GGUF:Q4_K_M", "llama3.2:3b", "llama3.2:latest", "me/Mine:latest"]
    for name in names:
        ollama.add(name, weights)
    assert listed() == names
    kinds = {(model.store, model.kind, model.size, model.refusal) for model in cached_models()}
    assert kinds == {("Ollama", "chat", weights.stat().st_size, None)}
    for given, name in [
        ("llama3.2", "llama3.2:latest"),
        ("LLAMA3.2:3B", "llama3.2:3b"),
        ("library/llama3.2:3b", "llama3.2:3b"),
        (f"{DEFAULT_HOST}/me/mine", "me/Mine:latest"),
        ("ollama://me/mine", "me/Mine:latest"),
        ("hf.co/acme/m-gguf:q4_k_m", "hf.co/Acme/M-GGUF:Q4_K_M"),
    ]:
        assert open_checkpoint(Source(given), download=False).name == name


def change_first_layer(manifest, **changes):
    content = json.loads(manifest.read_text())
    content["layers"][0] |= changes
    manifest.write_text(json.dumps(content))


def test_what_is_not_a_whole_local_model_says_so_and_hides_no_other(ollama, weights):
    ollama.add("good", weights)
    ollama.add("cloud", config={"remote_host": "https://cloud.test", "remote_model": "big"})
    ollama.add("cut", weights).write_text('{"layers": [')
    ollama.add("odd", weights).write_text('{"config": 3}')
    ollama.add("empty")
    ollama.add("roles", weights, messages=[{"role": 1}])
    change_first_layer(ollama.add("absent", weights), digest="sha256:" + "0" * 64)
    change_first_layer(ollama.add("short", weights), size=10**9)
    outside = os.path.relpath(weights, ollama.folder / "blobs")
    change_first_layer(ollama.add("leaves", weights), digest=outside)
    (ollama.add("good", weights).parent / ".DS_Store").write_text("")

    assert listed() == ["good:latest"]
    problems = {"cloud": "Ollama's cloud", "cut": "not valid JSON"}
    problems |= dict.fromkeys(["odd", "empty", "roles", "leaves"], "damaged; pull or create it")
    problems |= dict.fromkeys(["absent", "short"], "only a part of it")
    for name, problem in problems.items():
        with pytest.raises(LoadError, match=problem):
            gathered(name)


@pytest.mark.parametrize(("layer", "problem"), [("adapter", "ADAPTER"), ("tensor", "MLX engine")])
def test_a_model_that_would_be_another_here_is_listed_as_refused(ollama, weights, layer, problem):
    ollama.add("tuned", weights, **{layer: "data"})
    (model,) = cached_models()
    assert problem in model.refusal
    with pytest.raises(LoadError, match=problem):
        gathered("tuned")


def test_a_folder_that_may_not_be_read_hides_no_other_and_is_named(home, weights, monkeypatch):
    OllamaStore(home / ".ollama/models").add("mine", weights)
    OllamaStore(home / "service").add("theirs", weights)

    def guarded(read):  # permissions do not stop root
        def read_if_allowed(path="."):
            if str(path).startswith(str(home / "service")):
                raise PermissionError(13, "Permission denied")
            return read(path)

        return read_if_allowed

    monkeypatch.setattr(os, "listdir", guarded(os.listdir))
    monkeypatch.setattr(os, "scandir", guarded(os.scandir))
    assert listed() == ["mine:latest"]
    with pytest.raises(LoadError, match=r"may not read .*service"):
        gathered("theirs")


def test_lm_studios_models_are_named_by_their_keys(lm_studio, weights, tiny):
    paths = {
        "solo-7b": "acme/Solo-7B-GGUF/Solo-7B-Q4_K_M.gguf",
        "two@q8_0": "acme/Two-GGUF/Two.Q8_0.gguf",
        "two@q4_k_m": "acme/Two-GGUF/Two.Q4_K_M.gguf",
        "acme/twin@f16": "acme/Twin-GGUF/twin-f16.gguf",
        "other/twin@f16": "other/Twin-GGUF/twin-f16.gguf",
        "maker/known@q6_k": "community/Known-it-GGUF/Known-it-Q6_K.gguf",
        "lmstudio://acme/Mixed/a-Q4_0.gguf": "acme/Mixed/a-Q4_0.gguf",
        "lmstudio://acme/Mixed/b-Q4_0.gguf": "acme/Mixed/b-Q4_0.gguf",
    }
    for path in paths.values():
        lm_studio.add(path, weights)
    lm_studio.add_catalog_key("maker/known", "community/Known-it-GGUF")
    lm_studio.add("acme/Solo-7B-GGUF/mmproj-F16.gguf", weights)
    lm_studio.add("acme/Solo-7B-GGUF/downloading_Solo-7B-Q8_0.gguf.part", weights)
    paths["apple"] = "mlx-community/Apple-4bit"
    lm_studio.add(paths["apple"], tiny("llama"))

    found = cached_models()
    assert {m.name: m.path for m in found} == {n: lm_studio.folder / p for n, p in paths.items()}
    assert {(model.store, model.refusal) for model in found} == {("LM Studio", None)}
    for given, name in [
        *zip(paths, paths, strict=True),
        ("two", "two@q4_k_m"),
        ("Solo-7B@Q4_K_M", "solo-7b"),
        ("maker/known", "maker/known@q6_k"),
        ("apple@4bit", "apple"),
        ("acme/Two-GGUF/Two.Q8_0.gguf", "two@q8_0"),
    ]:
        assert gathered(given).stored.path == lm_studio.folder / paths[name]


def test_an_embedding_model_of_lm_studios_has_its_prefix(lm_studio, tiny, tmp_path):
    def pools(writer):
        writer.add_uint32("qwen3.pooling_type", 3)

    file = llama_cpp_file(tiny("qwen3"), tmp_path / "e.gguf", "qwen3", pools)
    lm_studio.add("acme/Vec-GGUF/Vec-Q8_0.gguf", file)
    assert listed() == ["text-embedding-vec"]
    assert open_checkpoint(Source("text-embedding-vec")).name == "text-embedding-vec"


def test_a_split_file_is_one_model_and_only_if_it_is_whole(lm_studio, tiny):
    folder = lm_studio.folder / "acme/Big-GGUF/Q8_0"
    folder.mkdir(parents=True)
    llama_cpp_file(tiny("qwen3"), folder / "Big-Q8_0.gguf", "qwen3", split_max_tensors=10)
    assert listed() == ["big"]
    parts = gathered("big").weights
    assert len(parts) == 3
    parts[1].unlink()
    assert listed() == []


def test_a_name_means_a_path_then_the_hubs_then_ollamas_then_lm_studios(
    hub, ollama, lm_studio, weights, tiny, tmp_path, monkeypatch, caplog
):
    lm_studio.add("acme/model/model-Q8_0.gguf", weights)
    assert store_of(REPOSITORY, download=True) == "LM Studio"
    ollama.add(REPOSITORY, weights)
    assert store_of(REPOSITORY, download=True) == "Ollama"

    hub.files = files_in(tiny("llama"))
    assert store_of(REPOSITORY, download=True) == "Hugging Face"
    assert "type ollama://acme/model" in caplog.text
    assert store_of(REPOSITORY) == "Hugging Face"
    assert store_of(f"{REPOSITORY}:latest") == store_of(f"ollama://{REPOSITORY}") == "Ollama"
    assert store_of(f"lmstudio://{REPOSITORY}") == "LM Studio"
    names = [REPOSITORY, "ollama://acme/model:latest", "lmstudio://model"]
    assert listed() == names
    assert [store_of(name) for name in names] == ["Hugging Face", "Ollama", "LM Studio"]

    monkeypatch.chdir(lm_studio.folder)
    assert gathered(REPOSITORY).files.folder == lm_studio.folder / REPOSITORY
    assert gathered(REPOSITORY).stored is None


def test_a_tag_is_the_hubs_only_if_the_repository_has_such_a_file(hub, ollama, weights):
    hub.files = {"model-Q4_K_M.gguf": weights.read_bytes()}
    ollama.add(f"{REPOSITORY}:Q4_K_M", weights)
    ollama.add(f"{REPOSITORY}:7b", weights)
    for _ in ("before it is cached", "after"):
        assert store_of(f"{REPOSITORY}:7b", download=True) == "Ollama"
        assert store_of(f"{REPOSITORY}:Q4_K_M", download=True) == "Hugging Face"


def test_a_name_that_cannot_be_the_hubs_sends_no_request(hub, ollama, lm_studio, weights):
    for name in ("llama3.2:3b", "me/mine:latest", "hf.co/a/b:Q8_0"):
        ollama.add(name, weights)
        assert store_of(name, download=True) == "Ollama"
    lm_studio.add("acme/Solo/solo-Q8_0.gguf", weights)
    assert store_of("solo@q8_0", download=True) == "LM Studio"
    assert hub.requests == 0


def test_a_path_or_a_cached_model_starts_without_a_look_at_the_stores(hub, tiny, monkeypatch):
    hub.files = files_in(tiny("llama"))
    gathered(REPOSITORY, download=True)
    looks = []
    monkeypatch.setattr(lookup, "stored_models", lambda: looks.append(1) or [])
    gathered(REPOSITORY, download=True)
    gathered(str(tiny("llama")), download=True)
    assert looks == []


@pytest.mark.parametrize("offline", [False, True])
@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("llama3.2", "`ollama pull llama3.2` first.*serve bartowski/Llama-3.2-3B-Instruct-GGUF`"),
        ("qwen3:14b", "`stateroom serve ggml-org/Qwen3-14B-GGUF`"),
        ("me/rare:7b", "`ollama pull me/rare:7b`.*OWNER/REPOSITORY:Q4_K_M"),
        ("hf.co/owner/repo:Q4_K_M", "`stateroom serve owner/repo:Q4_K_M`"),
        ("hf.co/owner/repo:latest", "`stateroom serve owner/repo`"),
        ("held", "only as held:1b: `stateroom serve held:1b`"),
        ("absent@q4_k_m", "LM Studio holds no such model"),
    ],
)
def test_a_name_that_no_store_knows_says_what_to_type(
    ollama, weights, monkeypatch, name, advice, offline
):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", offline)
    ollama.add("held:1b", weights)
    with pytest.raises(LoadError, match=advice):
        gathered(name, download=True)


@pytest.mark.parametrize("name", ["owner/repo", "owner/repo:Q4_K_M", "./llama3.2", "absent.gguf"])
def test_a_missing_path_or_hub_id_gets_no_advice_about_ollama(name):
    with pytest.raises(LoadError) as refused:
        gathered(name, download=True)
    assert "Ollama" not in str(refused.value)
