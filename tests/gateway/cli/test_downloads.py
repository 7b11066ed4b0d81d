"""A model that `pull` calls ready starts with no network, and `list` tells the truth of it."""

import io
import json
import shutil

import gguf
import huggingface_hub
import numpy as np
import pytest
import safetensors.torch
import torch
from huggingface_hub import constants

from backends.checkpoint.checkpoint import Source
from backends.loader.cached_models import cached_models
from backends.loader.check_runnable import check_runnable
from backends.loader.gather_files import gather_files
from backends.protocol import EmbedderInput, LoadError
from gateway.catalog.catalog import load_catalog
from gateway.cli import downloads
from gateway.settings import ModelEntry, Settings
from tests.support.checkpoints import reference_model
from tests.support.gguf_files import candle_madlad, llama_cpp_file
from tests.support.hub import COMMIT, REPOSITORY, files_in, serve_hub
from tests.support.tiny_embedders import embed

OTHER = "acme/other"
TRANSLATOR_TEMPLATE = "{{ messages[0].content[0].source_lang_code }}"
OWN_CODE = b"""import transformers as t
class C(t.GPT2Config):
    model_type = "own"
class M(t.GPT2LMHeadModel):
    config_class = C
"""


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with serve_hub(tmp_path / "hub", monkeypatch) as hub:
        yield hub


@pytest.fixture
def go_offline(monkeypatch):
    return lambda: monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)


def pull(name=REPOSITORY, **settings):
    downloads.pull([ModelEntry(model=name)], Settings(**settings))


def start(name=REPOSITORY, **settings):
    (model,) = load_catalog([name], Settings(backend="cpu", **settings)).models
    return model


def pull_and_start(hub, name=REPOSITORY, **settings):
    pull(name, **settings)
    requests = hub.requests
    model = start(name, **settings)
    assert hub.requests == requests
    return model


def listed(**settings):
    return {model.name: model.refusal or model.kind for model in cached_models(**settings)}


def as_json(value):
    return json.dumps(value).encode()


def amended(files, name, **entries):
    return files | {name: as_json(json.loads(files[name]) | entries)}


def pickled(tensors):
    buffer = io.BytesIO()
    torch.save(tensors, buffer)
    return buffer.getvalue()


def without_weights(folder):
    return {name: data for name, data in files_in(folder).items() if not name.startswith("model")}


def modules(*kinds):
    entries = [
        {"path": f"{index}_{kind}" if index else "", "type": f"sentence_transformers.models.{kind}"}
        for index, kind in enumerate(["Transformer", *kinds])
    ]
    return {"modules.json": as_json(entries), "1_Pooling/config.json": b"{}"}


def dense_embedder(folder, weight_file, serialise):
    width = json.loads((folder / "config.json").read_text())["n_embd"]
    dense = {
        "2_Dense/config.json": as_json({"activation_function": "torch.nn.Identity"}),
        f"2_Dense/{weight_file}": serialise({"linear.weight": torch.eye(5, width)}),
    }
    return files_in(folder) | modules("Pooling", "Dense") | dense


def adapter_of(base_name, folder):
    outputs, inputs = reference_model(folder).model.layers[0].self_attn.q_proj.weight.shape
    module = "base_model.model.model.layers.0.self_attn.q_proj"
    tensors = {
        f"{module}.lora_A.weight": torch.ones(1, inputs),
        f"{module}.lora_B.weight": torch.ones(outputs, 1),
    }
    config = {"peft_type": "LORA", "lora_alpha": 1, "base_model_name_or_path": base_name}
    return {
        "adapter_config.json": as_json(config),
        "adapter_model.safetensors": safetensors.torch.save(tensors),
    }


@pytest.mark.parametrize(
    ("weight_file", "serialise", "allow_pickle"),
    [("model.safetensors", safetensors.torch.save, False), ("pytorch_model.bin", pickled, True)],
)
def test_an_embedder_comes_with_its_modules(hub, tiny, weight_file, serialise, allow_pickle):
    hub.files = dense_embedder(tiny("gpt2"), weight_file, serialise)
    model = pull_and_start(hub, allow_pickle=allow_pickle)
    states = reference_model(tiny("gpt2")).transformer(torch.tensor([[1, 2, 3]])).last_hidden_state
    (vector,) = embed(model.embedder, [EmbedderInput([1, 2, 3])])
    np.testing.assert_allclose(vector, states[0].mean(0)[:5], atol=1e-5)
    assert listed(allow_pickle=allow_pickle) == {REPOSITORY: "embedding"}


def test_an_embedder_may_be_the_encoder_of_a_t5(hub, tiny):
    reference = reference_model(tiny("t5"))
    encoder = {
        name: weight
        for name, weight in reference.named_parameters()
        if not name.startswith(("decoder", "lm_head"))
    }
    weights = {"model.safetensors": safetensors.torch.save(encoder)}
    hub.files = without_weights(tiny("t5")) | weights | modules("Pooling")
    states = reference.encoder(torch.tensor([[1, 2, 3]])).last_hidden_state
    (vector,) = embed(pull_and_start(hub).embedder, [EmbedderInput([1, 2, 3])])
    np.testing.assert_allclose(vector, states[0].mean(0), atol=1e-5)


def test_a_module_that_cannot_run_is_refused_before_the_weights_come(hub, tiny):
    hub.files = files_in(tiny("gpt2")) | modules("Pooling", "LSTM")
    with pytest.raises(LoadError, match="module LSTM is not supported"):
        pull()
    hub.other_repositories[OTHER] = dense_embedder(tiny("gpt2"), "pytorch_model.bin", pickled)
    with pytest.raises(LoadError, match=r"2_Dense/pytorch_model\.bin .* --allow-pickle"):
        pull(OTHER)
    assert not any(str(name).endswith(".safetensors") for name in hub.bytes_sent)


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_pickles_start_and_are_listed_with_their_flag(hub, tiny, family):
    tensors = reference_model(tiny(family)).state_dict()
    shard = "pytorch_model-00001-of-00001.bin"
    index = {"metadata": {}, "weight_map": dict.fromkeys(tensors, shard)}
    weights = {shard: pickled(tensors), "pytorch_model.bin.index.json": as_json(index)}
    hub.files = without_weights(tiny(family)) | weights
    assert pull_and_start(hub, allow_pickle=True).kind == "chat"
    assert listed(allow_pickle=True) == {REPOSITORY: "chat"}
    assert "--allow-pickle" in listed()[REPOSITORY]


def test_pickles_that_are_here_serve_although_the_hub_has_safetensors(hub, tiny, go_offline):
    pickle = pickled(reference_model(tiny("llama")).state_dict())
    hub.files = files_in(tiny("llama")) | {"pytorch_model.bin": pickle}
    huggingface_hub.snapshot_download(REPOSITORY, ignore_patterns=["model*"])
    go_offline()
    assert start(allow_pickle=True).kind == "chat"


def test_an_adapter_comes_with_its_base(hub, tiny):
    hub.files = adapter_of(OTHER, tiny("llama"))
    hub.other_repositories[OTHER] = files_in(tiny("llama"))
    assert pull_and_start(hub).name == REPOSITORY
    assert listed() == {REPOSITORY: "chat", OTHER: "chat"}


@pytest.mark.parametrize(
    ("base", "message"),
    [(OTHER, "its base, acme/other: it is neither"), (REPOSITORY, "whose base is itself")],
)
def test_an_adapter_with_no_base_is_not_ready(hub, tiny, base, message):
    hub.files = adapter_of(base, tiny("llama"))
    with pytest.raises(LoadError, match=message):
        pull()
    assert listed() == {}


def test_a_draft_model_comes_with_its_model(hub, tiny):
    hub.files = files_in(tiny("llama"))
    hub.other_repositories[OTHER] = hub.files
    assert pull_and_start(hub, draft_model=OTHER).draft_model


@pytest.mark.parametrize(("family", "kind"), [("llama", "chat"), ("t5", "translation")])
def test_a_gguf_file_starts_and_is_listed_with_its_kind(hub, tiny, tmp_path, family, kind):
    file = llama_cpp_file(tiny(family), tmp_path / "m.gguf", family)
    hub.files = {"M-Q8_0.gguf": file.read_bytes()}
    assert pull_and_start(hub, f"{REPOSITORY}:Q8_0").kind == kind
    assert listed() == {f"{REPOSITORY}:Q8_0": kind}


def test_a_gguf_file_of_an_embedder_is_not_taken_for_a_chat_model(hub, tiny, tmp_path):
    def pools(writer):
        writer.add_pooling_type(gguf.PoolingType.LAST)

    file = llama_cpp_file(tiny("llama"), tmp_path / "m.gguf", "llama", pools)
    hub.files = {"M-Q8_0.gguf": file.read_bytes()}
    assert pull_and_start(hub).kind == "embedding"
    assert listed() == {f"{REPOSITORY}:Q8_0": "embedding"}


def test_a_gguf_file_of_a_decoder_that_reranks_is_refused_by_its_header(hub, tiny, tmp_path):
    def ranks(writer):
        writer.add_pooling_type(gguf.PoolingType.RANK)

    file = llama_cpp_file(tiny("llama"), tmp_path / "m.gguf", "llama", ranks)
    hub.files = {"M-Q8_0.gguf": file.read_bytes()}
    for name in (REPOSITORY, str(file)):
        with pytest.raises(LoadError, match="of rerankers, only BERT's"):
            pull(name)
    assert hub.downloaded(".gguf") == []
    huggingface_hub.snapshot_download(REPOSITORY)
    (model,) = cached_models()
    assert model.kind == "rerank"
    assert "of rerankers, only BERT's" in model.refusal


def test_a_classifier_with_one_label_is_ready_and_listed_as_a_reranker(hub, tiny_embedder):
    hub.files = files_in(tiny_embedder("bert-reranker"))
    assert pull_and_start(hub, quantize="q8").kind == "rerank"
    assert listed() == {REPOSITORY: "rerank"}


def test_a_gguf_file_with_no_metadata_comes_with_the_files_beside_it(hub, tiny, tmp_path):
    folder = tmp_path / "repository/small"
    folder.mkdir(parents=True)
    candle_madlad(tiny("madlad"), folder)
    hub.files = files_in(folder.parent)
    assert pull_and_start(hub, weight_file="small/model-q4k.gguf").kind == "translation"
    assert listed() == {f"{REPOSITORY}:q4k": "translation"}


@pytest.mark.parametrize("holder", [REPOSITORY, OTHER])
def test_a_model_comes_with_its_code(hub, tiny, holder):
    module = "own" if holder == REPOSITORY else f"{holder}--own"
    auto_map = {"AutoConfig": f"{module}.C", "AutoModelForCausalLM": f"{module}.M"}
    hub.files = amended(files_in(tiny("gpt2")), "config.json", model_type="own", auto_map=auto_map)
    hub.other_repositories[OTHER] = {".gitattributes": b""}
    hub.files_of(holder)["own.py"] = OWN_CODE
    with pytest.raises(LoadError, match=r"cannot start: .* --trust-remote-code"):
        pull()
    assert pull_and_start(hub, trust_remote_code=True).kind == "chat"
    assert listed(trust_remote_code=True) == {REPOSITORY: "chat"}


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "own"}, "does not know the model type 'own'"),
        ({"quantization_config": {"quant_method": "bitsandbytes"}}, "quantised with bitsandbytes"),
    ],
)
def test_a_model_that_cannot_start_is_not_ready_and_not_offered(hub, tiny, capsys, config, message):
    hub.files = amended(files_in(tiny("gpt2")), "config.json", **config)
    with pytest.raises(LoadError, match=f"is downloaded, but cannot start: .*{message}"):
        pull()
    assert "ready" not in capsys.readouterr().out
    assert message in listed()[REPOSITORY]
    catalog = load_catalog([str(tiny("llama"))], Settings(backend="cpu", on_demand=True))
    assert [entry.name for entry in catalog.entries] == ["llama"]


def test_another_programs_model_is_neither_ready_nor_offered(hub, tiny):
    files = files_in(tiny("gpt2"))
    hub.files = amended(files, "config.json", architectures=["GPT2ForSequenceClassification"])
    with pytest.raises(LoadError, match="GPT2ForSequenceClassification, which generates no text"):
        pull()
    hub.other_repositories[OTHER] = amended(files, "config.json", model_type="vit")
    huggingface_hub.snapshot_download(OTHER)
    assert listed() == {OTHER: "transformers has no text generator of the type vit"}


def test_a_model_that_names_no_head_is_ready_if_it_can_generate(hub, tiny):
    hub.files = amended(files_in(tiny("gpt2")), "config.json", architectures=["GPT2Model"])
    assert pull_and_start(hub).kind == "chat"
    gathered = gather_files(Source(REPOSITORY), download=False)
    with pytest.raises(LoadError, match="ElectraModel, which generates no text"):
        check_runnable(gathered, {"model_type": "electra", "architectures": ["ElectraModel"]})


def test_the_list_says_why_a_model_cannot_start(hub, tiny, capsys, monkeypatch):
    hub.files = without_weights(tiny("llama")) | {"pytorch_model.bin": b"never unpickled"}
    huggingface_hub.snapshot_download(REPOSITORY)
    monkeypatch.setattr(downloads, "_served_models", lambda *_: [])
    downloads.list_models(None, Settings())
    row = capsys.readouterr().out.splitlines()[-1]
    assert row.split()[:5] == [REPOSITORY, "0.00", "GB", "chat", "no"]
    assert row.endswith("(cannot start: its weights are pickled, which needs --allow-pickle)")


@pytest.mark.parametrize("one_by_one", [False, True])
def test_what_another_program_downloaded_starts_offline(hub, tiny, go_offline, one_by_one):
    needed = files_in(tiny("llama"))
    hub.files = needed | {"merges.txt": b"", "tokenizer.model": b"", "README.md": b""}
    if one_by_one:  # which leaves no list of the repository's files
        for name in needed:
            huggingface_hub.hf_hub_download(REPOSITORY, name)
    else:
        huggingface_hub.snapshot_download(REPOSITORY, allow_patterns=list(needed))
    go_offline()
    pull()
    assert start().kind == "chat"


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "1_Pooling/config.json"])
def test_a_file_that_cannot_be_spared_is_named_offline_and_fetched_online(
    hub, tiny, monkeypatch, name
):
    hub.files = files_in(tiny("gpt2")) | modules("Pooling")
    pull()
    (hub.snapshot / name).unlink()
    with monkeypatch.context() as offline:
        offline.setattr(constants, "HF_HUB_OFFLINE", True)
        with pytest.raises(LoadError, match=f"{name} is not downloaded, and HF_HUB_OFFLINE is set"):
            pull()
    pull()
    assert (hub.snapshot / name).exists()


def test_a_missing_file_of_settings_is_warned_of(hub, tiny, go_offline, caplog):
    hub.files = files_in(tiny("llama"))
    pull()
    (hub.snapshot / "generation_config.json").unlink()
    go_offline()
    start()
    assert "starts without generation_config.json" in caplog.text


def test_the_sources_of_tokenizer_json_stand_in_for_it_only_together(hub, tiny, go_offline):
    hub.files = files_in(tiny("llama")) | {"vocab.json": b"{}", "merges.txt": b""}
    huggingface_hub.snapshot_download(REPOSITORY, ignore_patterns=["tokenizer.json"])
    go_offline()
    assert gather_files(Source(REPOSITORY), download=True).settings_folder == hub.snapshot
    (hub.snapshot / "merges.txt").unlink()
    with pytest.raises(LoadError, match=r"tokenizer\.json is not downloaded"):
        pull()


def test_a_stray_file_of_a_newer_commit_does_not_hide_the_model(hub, tiny, go_offline, caplog):
    hub.files = files_in(tiny("llama"))
    pull()
    hub.commit = "b" * 40
    huggingface_hub.hf_hub_download(REPOSITORY, "config.json")
    go_offline()
    assert start().kind == "chat"
    assert f"the earlier {COMMIT} is used" in caplog.text
    assert listed() == {REPOSITORY: "chat"}


def test_a_hub_that_gives_no_list_of_files_is_named_as_the_cause(hub, tiny):
    hub.files = files_in(tiny("llama"))
    huggingface_hub.hf_hub_download(REPOSITORY, "config.json")
    hub.lists_files = False
    with pytest.raises(LoadError, match=r"list of its files is not downloaded.*403"):
        pull()


def test_loading_a_model_again_never_downloads(hub, tiny):
    hub.files = files_in(tiny("llama"))
    (entry,) = load_catalog([REPOSITORY], Settings(backend="cpu")).entries
    shutil.rmtree(hub.snapshot)
    requests = hub.requests
    with pytest.raises(LoadError, match="run `stateroom pull acme/model`"):
        entry.loader.open()
    assert hub.requests == requests


@pytest.mark.parametrize(
    "change",
    [
        lambda files: files | {"chat_template.jinja": TRANSLATOR_TEMPLATE.encode()},
        lambda files: amended(files, "tokenizer_config.json", chat_template=TRANSLATOR_TEMPLATE),
    ],
    ids=["in its own file", "in the tokenizer's config"],
)
def test_a_model_whose_template_only_translates_is_listed_so(hub, tiny, change):
    hub.files = change(files_in(tiny("llama")))
    huggingface_hub.snapshot_download(REPOSITORY)
    assert listed() == {REPOSITORY: "translation"}


def test_a_model_has_one_kind_before_and_after_it_is_loaded(hub, tiny):
    hub.files = files_in(tiny("llama")) | {"chat_template.jinja": TRANSLATOR_TEMPLATE.encode()}
    pull()
    (entry,) = load_catalog([], Settings(backend="cpu", on_demand=True)).entries
    checkpoint = entry.loader.open()
    assert entry.kind == checkpoint.kind == entry.loader.build(checkpoint).kind == "translation"
