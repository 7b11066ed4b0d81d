"""Which mmproj file GGUF weights get, and when it is downloaded."""

import shutil
from dataclasses import replace

import gguf
import numpy as np
import pytest
from huggingface_hub import constants
from safetensors.numpy import load_file

from backends.checkpoint.checkpoint import Source
from backends.checkpoint.hub.mmproj_names import mmproj_files_of
from backends.loader.open_checkpoint import open_checkpoint
from backends.protocol import LoadError
from tests.support.gguf_files import Type, llama_cpp_file, write
from tests.support.hub import REPOSITORY, files_in, serve_hub
from tests.support.siglip_models import COLOURS, TOWER
from tests.support.vision import Seer, drawn_picture


def write_mmproj(source, path, projector="idefics3"):
    """A tiny SmolVLM's tower, under the names that the gguf package's own table gives."""
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.MMPROJ, TOWER["num_hidden_layers"])
    tensors = {
        names.get_name(name, try_suffixes=(".weight", ".bias")): (Type.F32, values)
        for name, values in load_file(source / "model.safetensors").items()
        if "vision_model" in name or "connector" in name
    }

    def describe(writer):
        writer.add_clip_projector_type(projector)
        writer.add_vision_projection_dim(96)
        writer.add_vision_projector_scale_factor(4)
        writer.add_vision_preproc_image_size(96)
        writer.add_vision_embedding_length(TOWER["hidden_size"])
        writer.add_vision_block_count(TOWER["num_hidden_layers"])
        writer.add_vision_head_count(TOWER["num_attention_heads"])
        writer.add_vision_image_size(TOWER["image_size"])
        writer.add_vision_patch_size(TOWER["patch_size"])
        writer.add_vision_attention_layernorm_eps(TOWER["layer_norm_eps"])
        writer.add_vision_image_mean(COLOURS["image_mean"])
        writer.add_vision_image_std(COLOURS["image_std"])

    write(path, "clip", tensors, describe)


def add_row_token(writer):
    tokens = writer.kv_data[0]["tokenizer.ggml.tokens"].value
    tokens[tokens.index("<|turn|>")] = "<image>"


@pytest.fixture(scope="module")
def written(tiny, seeing, tmp_path_factory):
    folder = tmp_path_factory.mktemp("mmproj")
    llama_cpp_file(tiny("llama"), folder / "M-F32.gguf", "llama", add_row_token)
    write_mmproj(seeing("idefics3"), folder / "mmproj-M-F32.gguf")
    write_mmproj(seeing("idefics3"), folder / "mmproj-Gemma-F32.gguf", "gemma3")
    return folder


def source_of(folder, **settings):
    return {"model": str(folder / "M-F32.gguf"), **settings}


def test_the_mmproj_beside_the_weights_is_their_tower_and_in_their_digest(written, seeing):
    picture = drawn_picture(70, 40)
    seer = Seer(**source_of(written))
    np.testing.assert_allclose(
        seer.rows(picture), Seer(seeing("idefics3")).rows(picture), atol=1e-4
    )
    assert seer.checkpoint.digest() != replace(seer.checkpoint, mmproj=None).digest()


@pytest.mark.parametrize(
    ("mmproj", "problem"),
    [
        ("mmproj-Gemma-F32.gguf", "gemma3 projector, which is not for a llama model"),
        ("M-F32.gguf", "is not an mmproj file"),
        ("absent.gguf", "absent.gguf is neither a file here"),
    ],
)
def test_a_named_mmproj_that_does_not_fit_stops_the_start(written, mmproj, problem):
    with pytest.raises(LoadError, match=problem):
        open_checkpoint(Source(**source_of(written, mmproj=mmproj)))


def test_an_mmproj_given_as_the_model_is_refused_as_what_it_is(written):
    with pytest.raises(LoadError, match=r"it is an mmproj file.*--mmproj"):
        open_checkpoint(Source(str(written / "mmproj-M-F32.gguf")))


def test_an_mmproj_is_refused_for_safetensors(seeing):
    with pytest.raises(LoadError, match="--mmproj is for GGUF weights"):
        open_checkpoint(Source(str(seeing("gemma3")), mmproj="mmproj-Gemma-F32.gguf"))


def with_number(key, old, new):
    entry = f"clip.vision.{key}".encode() + (4).to_bytes(4, "little")
    before, after = (entry + number.to_bytes(4, "little") for number in (old, new))
    return lambda content: content.replace(before, after)


def of_another_type(content):
    return content.replace(b"\0idefics3", b"\0idefics9")


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (with_number("projection_dim", 96, 80), "rows of width 80, and these weights take 96"),
        (of_another_type, "idefics9 projector, which is not supported"),
        (lambda content: content[:-100], "is truncated"),
        (with_number("patch_size", 4, 0), "settings for pictures cannot be used"),
        (lambda content: content.replace(b"clip.vision.", b"clip.audio_."), "no vision tower"),
    ],
)
def test_a_found_mmproj_that_does_not_fit_leaves_a_text_model_and_a_warning(
    written, tmp_path, caplog, change, reason
):
    weights = shutil.copy(written / "M-F32.gguf", tmp_path)
    content = (written / "mmproj-M-F32.gguf").read_bytes()
    (tmp_path / "mmproj-F16.gguf").write_bytes(change(content))
    checkpoint = open_checkpoint(Source(**source_of(written, model=weights)))
    assert checkpoint.vision is None
    assert reason in checkpoint.vision_refusal
    assert f"M-F32 takes no pictures: {checkpoint.vision_refusal}" in caplog.text


GENERIC = ["mmproj-F32.gguf", "mmproj-BF16.gguf", "mmproj-F16.gguf"]
OWN = ["mmproj-A-4B-Q8_0.gguf", "mmproj-A-4B-f16.gguf"]


@pytest.mark.parametrize(
    ("weights", "others", "in_repository", "in_folder"),
    [
        ("A-4B-Q4_K_M.gguf", OWN, OWN[0], OWN[0]),
        ("A-4B-F16.gguf", OWN, OWN[1], OWN[1]),
        ("A-4B-UD-Q4_K_XL.gguf", ["A-4B-IQ4_XS.gguf", *GENERIC], GENERIC[2], GENERIC[2]),
        ("A-4B-BF16.gguf", GENERIC, GENERIC[1], GENERIC[1]),
        ("A-4B.i1-Q4_0.gguf", ["B.gguf", "A-4B.mmproj-fp16.gguf"], *["A-4B.mmproj-fp16.gguf"] * 2),
        ("ggml-model-Q4_K.gguf", ["mmproj-model-f16.gguf"], *["mmproj-model-f16.gguf"] * 2),
        ("Q6_K/A-4B-Q6_K-00001-of-00002.gguf", OWN, OWN[0], OWN[0]),
        ("A-4B-Q8_0.gguf", ["B-Q8_0.gguf", *GENERIC], GENERIC[2], None),
        ("a-4b-q4_0.gguf", ["mmproj-model-f16-4B.gguf"], "mmproj-model-f16-4B.gguf", None),
        ("A-4B-tuned-Q8_0.gguf", ["A-4B-Q8_0.gguf", *OWN], None, None),
        ("A-12B-Q8_0.gguf", ["mmproj-B-f16.gguf", *OWN], None, None),
        ("a/model.gguf", ["b/model.gguf", "b/mmproj-f16.gguf"], None, None),
    ],
)
def test_only_a_models_own_mmproj_is_chosen(weights, others, in_repository, in_folder):
    for is_repository, want in ((True, in_repository), (False, in_folder)):
        fits = mmproj_files_of(weights, [weights, *others], is_repository=is_repository)
        assert next(iter(fits), None) == want


@pytest.fixture
def hub(written, tmp_path, monkeypatch):
    with serve_hub(tmp_path / "hub", monkeypatch) as hub:
        hub.files = {
            "M-Q8_0.gguf": (written / "M-F32.gguf").read_bytes(),
            "mmproj-F32.gguf": (written / "mmproj-M-F32.gguf").read_bytes(),
            "mmproj-Q8_0.gguf": (written / "mmproj-M-F32.gguf").read_bytes(),
        }
        yield hub


def from_hub(*, download=True, model=REPOSITORY, **settings):
    return open_checkpoint(Source(model, **settings), download=download)


def test_one_mmproj_is_downloaded_and_then_needs_no_hub(hub):
    assert from_hub().vision
    assert hub.downloaded(".gguf") == ["M-Q8_0.gguf", "mmproj-Q8_0.gguf"]
    requests = hub.requests
    assert from_hub().vision
    assert from_hub(model=str(hub.snapshot / "M-Q8_0.gguf")).vision
    assert hub.requests == requests


def test_only_a_command_fetches_a_missing_mmproj_and_text_never_waits(hub, monkeypatch):
    assert from_hub(mmproj="none").vision is None
    requests = hub.requests
    assert "run `stateroom pull" in from_hub(download=False).vision_refusal
    with monkeypatch.context() as offline:
        offline.setattr(constants, "HF_HUB_OFFLINE", True)
        assert "HF_HUB_OFFLINE is set" in from_hub().vision_refusal
    assert (hub.downloaded(".gguf"), hub.requests) == (["M-Q8_0.gguf"], requests)
    assert from_hub().vision


def test_an_unsupported_mmproj_is_not_downloaded(hub):
    hub.files["mmproj-Q8_0.gguf"] = of_another_type(hub.files["mmproj-Q8_0.gguf"])
    assert "idefics9 projector" in from_hub().vision_refusal
    assert hub.downloaded(".gguf") == ["M-Q8_0.gguf"]


def test_weights_that_no_tower_of_ours_fits_never_ask_the_hub_for_one(hub, tiny, tmp_path):
    hub.files["M-Q8_0.gguf"] = llama_cpp_file(tiny("qwen2"), tmp_path / "m", "qwen2").read_bytes()
    open_checkpoint(Source(REPOSITORY))
    requests = hub.requests
    refusal = open_checkpoint(Source(REPOSITORY)).vision_refusal
    assert refusal == "the vision tower of qwen2 models is not supported"
    assert (hub.downloaded(".gguf"), hub.requests) == (["M-Q8_0.gguf"], requests)


def test_a_model_cached_without_its_processor_starts_offline(seeing, hub, monkeypatch):
    hub.files = files_in(seeing("idefics3"))
    assert open_checkpoint(Source(REPOSITORY)).vision
    for path in hub.snapshot.glob("*processor_config.json"):
        path.unlink()
    with monkeypatch.context() as offline:
        offline.setattr(constants, "HF_HUB_OFFLINE", True)
        assert "`stateroom pull`" in open_checkpoint(Source(REPOSITORY)).vision_refusal
    assert open_checkpoint(Source(REPOSITORY)).vision
