"""Which of a repository's files are downloaded, and taken for the model."""

import json
import struct

import pytest
from huggingface_hub import constants

from backends.checkpoint.checkpoint import Source
from backends.checkpoint.gguf.header import read_header, read_streamed_header
from backends.checkpoint.hub.files import ModelFiles
from backends.checkpoint.hub.folder import WEIGHT_INDEX
from backends.loader.cached_models import cached_models
from backends.loader.open_checkpoint import open_checkpoint
from backends.protocol import LoadError
from tests.support.gguf_files import llama_cpp_file
from tests.support.hub import REPOSITORY, serve_hub

SIDE_FILES = [
    "mmproj-M-Q8_0.gguf",
    "M.mmproj-Q8_0.gguf",
    "mtp-M-Q4_K_M.gguf",
    "MTP/M-Q8_0-MTP.gguf",
    "MTP/M-MTP-Q8_0.gguf",
    "eagle3-M-Q8_0.gguf",
    "dflash-M-Q4_K_M.gguf",
    "imatrix.gguf",
    "M-imatrix.gguf",
]
SPLIT = ["Q6_K/M-Q6_K-00001-of-00002.gguf", "Q6_K/M-Q6_K-00002-of-00002.gguf"]
TAGS = ["BF16", "F16", "Q8_0", "Q4_K_M", "UD-Q4_K_M", "UD-Q4_K_XL", "IQ4_XS", "MXFP4_MOE"]
MODELS = [*(f"M-{tag}.gguf" for tag in TAGS), *SPLIT]


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with serve_hub(tmp_path / "hub", monkeypatch) as hub:
        yield hub


@pytest.fixture(scope="module")
def gguf_path(tiny, tmp_path_factory):
    return llama_cpp_file(tiny("llama"), tmp_path_factory.mktemp("gguf") / "m.gguf", "llama")


def offer(hub, names):
    hub.files = {name: name.encode() for name in names}


def offer_folder(hub, folder):
    hub.files = {path.name: path.read_bytes() for path in folder.iterdir()}


def taken(tag=""):
    files = ModelFiles(f"{REPOSITORY}:{tag}" if tag else REPOSITORY)
    return [path.relative_to(files.folder).as_posix() for path in files.weights(None)]


@pytest.mark.parametrize(
    ("models", "tag", "want"),
    [
        (MODELS, "", ["M-Q4_K_M.gguf"]),
        (["M-F16.gguf", "M-Q8_0.gguf"], "", ["M-Q8_0.gguf"]),
        (["m-mxfp4.gguf"], "", ["m-mxfp4.gguf"]),
        (["M-MTP-Q4_K_M-imatrix.gguf", "M-Q8_0.gguf"], "", ["M-MTP-Q4_K_M-imatrix.gguf"]),
        (["m-mxfp4.gguf", "m-f16.gguf"], "MXFP4", ["m-mxfp4.gguf"]),
        *((MODELS, tag.lower(), [f"M-{tag}.gguf"]) for tag in TAGS),
        (MODELS, "Q4_K_XL", ["M-UD-Q4_K_XL.gguf"]),
        (MODELS, "Q6_K", SPLIT),
        (["Q6_K/M-Q6_K.gguf", *SPLIT], "Q6_K", ["Q6_K/M-Q6_K.gguf"]),
        (["Q6_K/M-Q6_K.gguf", *SPLIT], "", ["Q6_K/M-Q6_K.gguf"]),
    ],
)
def test_only_the_tags_model_is_downloaded_and_it_then_needs_no_hub(hub, models, tag, want):
    offer(hub, [*SIDE_FILES, *models])
    assert taken(tag) == hub.downloaded(".gguf") == want
    requests = hub.requests
    assert (taken(tag), hub.requests) == (want, requests)


def test_the_default_does_not_depend_on_what_was_pulled_before(hub):
    offer(hub, ["config.json", *MODELS])
    hub.files["config.json"] = b"{}"
    taken("Q8_0")
    assert taken() == ["M-Q4_K_M.gguf"]


@pytest.mark.parametrize(("tag", "problem"), [("", "no model.safetensors"), ("Q8_0", "0 of its")])
def test_without_a_fit_the_models_are_named_and_no_side_file_is_taken(hub, tag, problem):
    offer(hub, [*SIDE_FILES, "M-F16.gguf", *SPLIT])
    with pytest.raises(LoadError, match=f"{problem}.* --weight-file: M-F16.gguf, {SPLIT[0]}$"):
        taken(tag)


def test_the_list_of_models_has_whole_tags_and_no_side_file(hub):
    names = [*SIDE_FILES, "M-UD-Q4_K_XL.gguf", *SPLIT]
    offer(hub, names)
    for name in names:
        ModelFiles(REPOSITORY).fetch(name)
    listed = {model.name: model.path for model in cached_models()}
    assert listed == {
        f"{REPOSITORY}:UD-Q4_K_XL": hub.snapshot / "M-UD-Q4_K_XL.gguf",
        f"{REPOSITORY}:Q6_K": hub.snapshot / SPLIT[0],
    }


def with_type(data, number):
    """The type follows the name, the rank and the one size of this tensor."""
    at = data.index(b"output_norm.weight") + len(b"output_norm.weight") + 4 + 8
    return data[:at] + struct.pack("<I", number) + data[at + 4 :]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data.replace(b"llama", b"novel"), "novel model are not supported"),
        (lambda data: data.replace(b"gpt2", b"rwkv"), "tokenizer, rwkv, is unknown"),
        (lambda data: with_type(data, 200), "output_norm.weight has the unknown type 200"),
        (lambda data: with_type(data, 15), "the type Q8_K, which cannot be read"),
        (lambda data: b"<html>" + data, "not a GGUF file"),
    ],
)
def test_a_file_that_cannot_run_is_refused_before_its_download(hub, gguf_path, change, message):
    hub.files = {"M-Q4_K_M.gguf": change(gguf_path.read_bytes()) + bytes(2**26)}
    with pytest.raises(LoadError, match=message):
        open_checkpoint(Source(REPOSITORY))
    assert hub.downloaded(".gguf") == []
    assert hub.bytes_sent["M-Q4_K_M.gguf"] < 2**25


def test_a_file_that_can_run_is_downloaded_and_opened(hub, gguf_path):
    hub.files = {"M-Q4_K_M.gguf": gguf_path.read_bytes()}
    assert open_checkpoint(Source(REPOSITORY)).config["model_type"] == "llama"


def test_a_header_is_read_from_chunks_of_any_size(gguf_path):
    data = gguf_path.read_bytes()
    chunks = (data[start : start + 3] for start in range(0, len(data), 3))
    assert read_streamed_header(chunks, "m").entries == read_header(gguf_path).entries
    with pytest.raises(LoadError, match="truncated or damaged"):
        read_streamed_header([data[:900]], "m")


def test_of_mistrals_two_forms_of_the_weights_only_one_is_downloaded(hub, tiny):
    offer_folder(hub, tiny("mistral"))
    shards = sorted(name for name in hub.files if name.endswith(".safetensors"))
    hub.files["consolidated.safetensors"] = b"the same again"
    assert taken() == hub.downloaded(".safetensors") == shards


def test_mistrals_own_form_alone_is_refused_by_name(hub):
    offer(hub, ["consolidated.safetensors", "params.json"])
    with pytest.raises(LoadError, match="consolidated files cannot be read"):
        taken()


@pytest.mark.parametrize(
    "shards",
    [["model.safetensors"], [f"model-0000{n}-of-00002.safetensors" for n in (1, 2)]],
)
def test_a_stale_index_gives_way_to_the_shards_that_are_there(hub, shards):
    offer(hub, shards)
    index = {"weight_map": {"a": "model-00001-of-00005.safetensors"}}
    hub.files |= {WEIGHT_INDEX: json.dumps(index).encode(), "config.json": b'{"model_type": "x"}'}
    assert taken() == shards
    assert [model.name for model in cached_models()] == [REPOSITORY]


def test_a_shard_that_is_really_missing_is_named(hub):
    first, second = (f"model-0000{n}-of-00002.safetensors" for n in (1, 2))
    index = {"weight_map": {"a": first, "b": second}}
    hub.files = {WEIGHT_INDEX: json.dumps(index).encode(), first: b"a"}
    with pytest.raises(LoadError, match=f"the shard {second} is missing"):
        taken()


def test_a_model_that_lacks_a_small_file_starts_offline_and_gets_it_online(hub, tiny, monkeypatch):
    offer_folder(hub, tiny("mistral"))
    hub.files["chat_template.json"] = b"{}"
    shards = taken()
    (hub.snapshot / "chat_template.json").unlink()
    with monkeypatch.context() as offline:
        offline.setattr(constants, "HF_HUB_OFFLINE", True)
        assert taken() == shards
    assert taken() == shards
    assert (hub.snapshot / "chat_template.json").exists()
