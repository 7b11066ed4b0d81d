"""Where Ollama writes a prompt with its own code, the maker's chat template is downloaded."""

import json
import logging

import pytest
from huggingface_hub import constants, hf_hub_download

from backends.checkpoint.checkpoint import Source
from backends.loader.cached_models import cached_models
from backends.loader.open_checkpoint import open_checkpoint
from backends.protocol import LoadError
from gateway.catalog.catalog import load_catalog
from gateway.cli import downloads
from gateway.prompt.prompt import Conversation, Message
from gateway.settings import ModelEntry, Settings
from tests.support.checkpoints import TEMPLATE
from tests.support.hub import files_in
from tests.support.servers import refusal, serve_catalog
from tests.support.templates import real_template

GPT_OSS = "openai/gpt-oss-20b"
MAKERS = {
    GPT_OSS: "gptoss",
    "google/gemma-4-E2B-it": "gemma4_v5",
    "google/gemma-4-31B-it": "gemma4_v10",
    "Qwen/Qwen3.5-2B": "qwen3_5_nothink",
    "Qwen/Qwen3.5-27B": "qwen3_5_think",
    "Qwen/Qwen3.8-27B": "qwen3_8",
    "Qwen/Qwen3-Coder-30B-A3B-Instruct": "qwen3_coder",
    "Qwen/Qwen3-VL-8B-Instruct": "qwen3_vl",
}


def load(*names, **settings):
    return load_catalog(names, Settings(**settings))


@pytest.fixture
def gpt_oss(hub, ollama, untemplated):
    """Returns the files of its maker's repository."""
    ollama.add("gpt-oss:20b", untemplated, {"model_family": "gptoss"}, template="{{ .Prompt }}!")
    hub.other_repositories[GPT_OSS] = {"chat_template.jinja": TEMPLATE.encode()}
    return hub.other_repositories[GPT_OSS]


@pytest.mark.parametrize(
    ("config", "ending"),
    [
        ({"model_family": "gptoss"}, "Hi<|end|><|start|>assistant"),
        ({"renderer": "gemma4", "model_type": "8.0B"}, "<|turn>model\n"),
        ({"renderer": "gemma4", "model_type": "11.9B"}, "<|channel>thought\n<channel|>"),
        ({"renderer": "gemma4-large"}, "<|channel>thought\n<channel|>"),
        ({"renderer": "qwen3.5", "model_type": "873.44M"}, "<think>\n\n</think>\n\n"),
        ({"renderer": "qwen3.5", "model_type": "4.7B"}, "assistant\n<think>\n"),
        ({"renderer": "qwen3.8"}, "assistant\n<think>\n"),
        ({"renderer": "qwen3-coder"}, "<|im_start|>assistant\n"),
        ({"renderer": "qwen3-vl-instruct"}, "<|im_start|>assistant\n"),
    ],
)
def test_each_family_and_size_gets_its_makers_template(hub, ollama, untemplated, config, ending):
    for repository, name in MAKERS.items():
        hub.other_repositories[repository] = {"chat_template.jinja": real_template(name).encode()}
    ollama.add("mine:v1", untemplated, config, template="{{ .Prompt }}")
    (model,) = load("mine:v1").models
    prompt = model.template.prompt(Conversation([Message("user", "Hi")]))
    assert model.vocabulary.decode(prompt.ids).endswith(ending)


@pytest.mark.parametrize("file", ["chat_template.json", "tokenizer_config.json"])
def test_a_template_in_json_is_found_too(gpt_oss, file):
    gpt_oss.clear()
    gpt_oss[file] = json.dumps({"chat_template": TEMPLATE}).encode()
    assert load("gpt-oss:20b").models[0].template.source == TEMPLATE


def test_only_the_template_is_downloaded_once_and_the_log_says_so(hub, gpt_oss, tiny, caplog):
    caplog.set_level(logging.INFO, "backends")
    gpt_oss.update(files_in(tiny("llama")) | gpt_oss)
    load("gpt-oss:20b")
    assert set(hub.bytes_sent) == {"chat_template.jinja"}
    assert f"Downloading only the chat template of {GPT_OSS}" in caplog.text

    caplog.clear()
    hub.requests = 0
    load("gpt-oss:20b")
    assert hub.requests == 0
    assert f"the chat template of {GPT_OSS} is used" in caplog.text


def test_a_request_downloads_no_template_and_is_served_after_a_pull(hub, gpt_oss, weights):
    with serve_catalog(load(str(weights), on_demand=True)) as server:
        advice = refusal(server.chat(model="gpt-oss:20b"), 404)["message"]
        assert "`stateroom pull ollama://gpt-oss:20b`" in advice
        assert "`stateroom pull ollama://gpt-oss:20b`" in cached_models()[0].refusal
        assert hub.requests == 0
        downloads.pull([ModelEntry(model="ollama://gpt-oss:20b")], Settings())
        assert server.chat(model="gpt-oss:20b").status_code == 200
    assert [model.name for model in cached_models()] == ["gpt-oss:20b"]


def test_a_template_that_cannot_be_had_says_what_to_type_and_why(gpt_oss, monkeypatch):
    remedy = "`stateroom pull ollama://gpt-oss:20b` with a network, or give --chat-template"
    gpt_oss.clear()
    with pytest.raises(LoadError, match=f"{remedy}.*it has none"):
        load("gpt-oss:20b")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(LoadError, match=f"{remedy}.*HF_HUB_OFFLINE"):
        load("gpt-oss:20b")


def test_a_model_that_has_a_template_or_is_given_one_asks_the_hub_nothing(
    hub, gpt_oss, ollama, weights, tmp_path
):
    ollama.add("coder:30b", weights, {"renderer": "qwen3-coder"})
    file = tmp_path / "chat.jinja"
    file.write_text(TEMPLATE)
    load("coder:30b")
    load("gpt-oss:20b", chat_template=file)
    assert hub.requests == 0


def test_a_downloaded_template_neither_passes_for_its_repository_nor_blocks_it(
    gpt_oss, lm_studio, weights, tiny
):
    lm_studio.add("acme/Oss-GGUF/oss-Q8_0.gguf", weights)
    lm_studio.add_catalog_key(GPT_OSS, "acme/Oss-GGUF")
    load("gpt-oss:20b")
    assert open_checkpoint(Source(GPT_OSS), download=False).stored

    gpt_oss.update(files_in(tiny("llama")) | gpt_oss)
    assert open_checkpoint(Source(GPT_OSS)).stored is None


def test_a_download_leaves_the_cached_commit_of_the_repository_as_it_is(hub, gpt_oss):
    gpt_oss["config.json"] = b"{}"
    first = hf_hub_download(GPT_OSS, "config.json")
    hub.commit = "b" * 40
    load("gpt-oss:20b")
    assert hf_hub_download(GPT_OSS, "config.json", local_files_only=True) == first


def test_a_template_is_still_found_when_another_program_takes_a_newer_commit(hub, gpt_oss):
    load("gpt-oss:20b")
    hub.commit = "b" * 40
    gpt_oss["config.json"] = b"{}"
    hf_hub_download(GPT_OSS, "config.json")
    assert cached_models()[0].refusal is None
