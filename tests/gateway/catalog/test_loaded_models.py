import shutil
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import peft
import pytest
import torch
from huggingface_hub import constants

from backends.protocol import LoadError
from gateway.catalog.catalog import load_catalog
from gateway.settings import Settings
from tests.support.checkpoints import reference_logprobs, reference_model
from tests.support.contract import Feed, load, random_tokens
from tests.support.gguf_files import llama_cpp_file
from tests.support.servers import refusal, serve_catalog, wait_until

NAMES = ["acme/a", "acme/b", "acme/c"]


@pytest.fixture
def hub(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    for name in NAMES:
        repository = tmp_path / f"models--{name.replace('/', '--')}"
        shutil.copytree(tiny("llama"), repository / "snapshots" / ("0" * 40))
        (repository / "refs").mkdir()
        (repository / "refs/main").write_text("0" * 40)
    return tmp_path


def loaded(client):
    return [card["id"] for card in client.get("/v1/models").json()["data"] if card["loaded"]]


def test_three_models_take_turns_in_a_budget_for_two_and_no_request_fails(hub):
    size = load_catalog(NAMES[:1], Settings()).entries[0].size
    catalog = load_catalog([], Settings(on_demand=True, model_memory=int(2.5 * size)))
    with serve_catalog(catalog) as client, ThreadPoolExecutor(8) as pool:
        assert loaded(client) == []
        for name in ("a", "b", "a", "c"):
            client.text(model=name)
        assert loaded(client) == ["acme/a", "acme/c"]
        replies = list(
            pool.map(
                lambda i: (client.text(model=NAMES[i % 3], seed=1), len(loaded(client))), range(45)
            )
        )
        assert len({text for text, _ in replies}) == 1
        assert max(count for _, count in replies) == 2
        assert refusal(client.complete(model="HuggingFaceTB/SmolLM2-135M-Instruct"), 404)


def test_an_idle_model_is_unloaded_freed_and_loaded_again(hub):
    catalog = load_catalog(NAMES[:1], Settings(keep_alive=0.5))
    backend = weakref.ref(catalog.models[0].backend)
    with serve_catalog(catalog) as client:
        first = client.text(seed=1)
        wait_until(lambda: backend() is None)
        assert loaded(client) == []
        assert client.text(seed=1) == first


def test_a_model_that_cannot_fit_is_refused_with_the_numbers_and_a_remedy(tiny):
    with pytest.raises(
        LoadError, match=r"need 0\.000\d+ GB, and 0\.0003 GB is available\. --quantize q8"
    ):
        load_catalog([str(tiny("llama3"))], Settings(model_memory=300_000))


def test_a_refusal_names_the_budget_only_where_that_is_the_limit(hub, monkeypatch):
    with pytest.raises(LoadError, match="raise --model-memory"):
        load_catalog(NAMES[:1], Settings(model_memory=1000))
    with serve_catalog(load_catalog([], Settings(on_demand=True, model_memory=1000))) as client:
        assert "raise --model-memory" in client.complete(model="a").text

    monkeypatch.setattr("backends.system.hardware.available_memory", lambda: 1000)
    with pytest.raises(LoadError, match=r"would fit$"):
        load_catalog(NAMES[:1], Settings(backend="cpu", model_memory=10**9))


def test_a_tag_picks_a_gguf_file(tiny, hub):
    snapshot = hub / "models--acme--a/snapshots" / ("0" * 40)
    for family, tag in (("qwen3", "Q4_K_M"), ("llama", "Q4_K")):
        llama_cpp_file(tiny(family), snapshot / f"a-{tag}.gguf", family)
    catalog = load_catalog(["acme/a:q4_k_m"], Settings(on_demand=True))
    assert catalog.entries[0].loader.open().config["model_type"] == "qwen3"
    assert catalog.find("a:Q4_K").loader.open().config["model_type"] == "llama"


def test_an_adapter_is_merged_and_served_under_its_own_name(tiny, tmp_path):
    config = peft.LoraConfig(
        r=4, lora_alpha=8, target_modules=["q_proj", "down_proj"], init_lora_weights=False
    )
    adapted = peft.get_peft_model(reference_model(tiny("qwen3")), config).requires_grad_(False)
    adapted.save_pretrained(tmp_path / "poet")
    base, model = load_catalog(
        [str(tiny("qwen3")), str(tmp_path / "poet")], Settings(backend="cpu")
    ).models
    tokens = random_tokens(30)
    want = reference_logprobs(adapted, tokens)
    np.testing.assert_allclose(Feed(model.backend, tokens).run(), want, atol=2e-4)
    assert np.abs(Feed(base.backend, tokens).run() - want).max() > 0.1
    assert (model.name, model.fingerprint != base.fingerprint) == ("poet", True)


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_pickled_weights_need_their_flag(tiny, tmp_path, family):
    folder = shutil.copytree(
        tiny(family), tmp_path / "old", ignore=shutil.ignore_patterns("model*")
    )
    torch.save(reference_model(tiny(family)).state_dict(), folder / "pytorch_model.bin")
    with pytest.raises(LoadError, match="--allow-pickle"):
        load(folder)
    got, want = (
        Feed(m, [1, 2, 3]).run() for m in (load(folder, allow_pickle=True), load(tiny(family)))
    )
    np.testing.assert_allclose(got, want, atol=1e-5)


def test_a_repositorys_code_needs_its_flag(tiny, tmp_path):
    folder = shutil.copytree(tiny("gpt2"), tmp_path / "own")
    (folder / "own.py").write_text(
        "import transformers as t\n"
        "class C(t.GPT2Config):\n    model_type = 'own'\n"
        "class M(t.GPT2LMHeadModel):\n    config_class = C\n"
    )
    mapped = '"own", "auto_map": {"AutoConfig": "own.C", "AutoModelForCausalLM": "own.M"}'
    (folder / "config.json").write_text(
        (folder / "config.json").read_text().replace('"gpt2"', mapped)
    )
    with pytest.raises(LoadError, match="--trust-remote-code"):
        load(folder)
    assert load(folder, trust_remote_code=True).info.vocab_size == 271


def test_a_reply_reports_the_seed_that_replays_it_and_a_fingerprint_of_what_it_needs(
    tiny, tmp_path
):
    def fingerprint(folder=None, **settings):
        return (
            load_catalog([str(folder or tiny("llama"))], Settings(**{"backend": "cpu"} | settings))
            .models[0]
            .fingerprint
        )

    assert fingerprint() == fingerprint(
        shutil.copytree(tiny("llama"), tmp_path / "copy"), threads=3, drafts=False
    )
    assert (
        len(
            {
                fingerprint(),
                fingerprint(quantize="q8"),
                fingerprint(backend="torch"),
                fingerprint(tiny("qwen3")),
            }
        )
        == 4
    )
    with serve_catalog(load_catalog([str(tiny("llama"))], Settings(backend="cpu"))) as client:
        first = client.chat(temperature=1).json()
        assert client.chat(temperature=1, seed=first["seed"]).json()["choices"] == first["choices"]
    with serve_catalog(load_catalog([str(tiny("llama"))], Settings(backend="torch"))) as client:
        assert ("seed" in client.chat().json(), client.chat(seed=4).json()["seed"]) == (False, 4)
