"""GGUF weights with their mmproj file, both from llama.cpp's own converter."""

import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from huggingface_hub import constants

from backends.checkpoint.checkpoint import Source
from backends.checkpoint.gguf.file import open_gguf
from backends.checkpoint.hub.mmproj_names import mmproj_files_of
from backends.checkpoint.tensors import Tensors
from backends.loader.load_vision import load_vision
from backends.loader.open_checkpoint import open_checkpoint
from backends.protocol import LoadError
from backends.vision import gemma3
from tests.support import run_converter
from tests.support.checkpoints import rewritten
from tests.support.hub import REPOSITORY, files_in, serve_hub
from tests.support.llama_cpp import llama_cpp_path
from tests.support.siglip_models import MARKERS
from tests.support.vision import Seer, drawn_picture

PICTURE = drawn_picture(70, 40)
MODEL_TYPES = ["idefics3", "gemma3"]


@pytest.fixture(scope="module")
def converted(seeing, tmp_path_factory):
    def as_published(tensors):
        for name in list(tensors):
            published = re.sub(r"^vision_tower\.(?!vision_model)", r"\g<0>vision_model.", name)
            tensors[published] = tensors.pop(name)

    root = tmp_path_factory.mktemp("mmproj")
    jobs = []
    for name in MODEL_TYPES:
        source = str(rewritten(seeing(name), root / name, as_published))
        for prefix, precision in (("", "f32"), ("mmproj-", "f32"), ("mmproj-", "q8_0")):
            file = str(root / f"{prefix}{name}-{precision}.gguf")
            flags = ["--mmproj"] if prefix else [run_converter.OWN_TOKENS]
            jobs.append([source, "--outtype", precision, "--outfile", file, *flags])
    command = [sys.executable, "-P", run_converter.__file__, llama_cpp_path("."), json.dumps(jobs)]
    subprocess.run(command, check=True)
    return root


def source_of(converted, name="idefics3", **settings):
    return {"model": str(converted / f"{name}-f32.gguf"), **settings}


@pytest.mark.parametrize("name", MODEL_TYPES)
def test_converted_files_see_as_their_source(converted, name):
    text = f"Look: {MARKERS[name]} What is it?"
    want_tokens, want = Seer(converted / name).read(text, [PICTURE])
    seer = Seer(**source_of(converted, name))
    assert seer.checkpoint.mmproj.name == f"mmproj-{name}-f32.gguf"
    tokens, got = seer.read(text, [PICTURE])
    assert tokens == want_tokens
    # The converter rounds Gemma's projection to 16 bits.
    np.testing.assert_allclose(got, want, atol=2e-2 if name == "gemma3" else 1e-4, rtol=0)


@pytest.mark.parametrize("name", MODEL_TYPES)
def test_a_named_mmproj_is_used_and_changes_the_fingerprint(converted, name):
    found = Seer(**source_of(converted, name))
    named = Seer(**source_of(converted, name, mmproj=f"mmproj-{name}-q8_0.gguf"))
    want = found.rows(PICTURE)
    assert 0 < np.abs(named.rows(PICTURE) - want).mean() < want.std() / 30
    assert named.checkpoint.digest() != found.checkpoint.digest()


def test_an_older_file_has_its_up_and_down_swapped(converted):
    metadata, tensors = open_gguf([converted / "mmproj-gemma3-f32.gguf"])
    other = {"ffn_up": "ffn_down", "ffn_down": "ffn_up"}
    swapped = {re.sub("ffn_(up|down)", lambda m: other[m[0]], n): t for n, t in tensors.items()}
    seer = Seer(**source_of(converted, "gemma3"))
    want = seer.rows(PICTURE)
    files = gemma3.convert_mmproj(metadata, Tensors(swapped), seer.checkpoint.config)
    seer.vision = load_vision(replace(seer.checkpoint, vision=files), seer.backend)
    np.testing.assert_array_equal(seer.rows(PICTURE), want)


def with_pad_for_row_token(content):
    """An unused token grows by as much, so that the tensors stay where they are."""

    def packed(text):
        return len(text).to_bytes(8, "little") + text

    content = content.replace(packed(b"<image_soft_token>"), packed(b"<pad>"))
    return content.replace(packed(b"<|turn|>"), packed(b"<|turn|>" + b"_" * 13))


def test_gemma_sees_with_a_vocabulary_that_ends_before_its_row_token(converted, tmp_path):
    content = (converted / "gemma3-f32.gguf").read_bytes()
    (tmp_path / "m.gguf").write_bytes(with_pad_for_row_token(content))
    _, want = Seer(**source_of(converted, "gemma3")).read("A <start_of_image> B", [PICTURE])
    seer = Seer(tmp_path / "m.gguf", mmproj=str(converted / "mmproj-gemma3-f32.gguf"))
    assert seer.vision.row_token == "<pad>"
    np.testing.assert_array_equal(seer.read("A <start_of_image> B", [PICTURE])[1], want)


@pytest.mark.parametrize(
    ("mmproj", "problem"),
    [
        ("mmproj-gemma3-f32.gguf", "gemma3 projector, which is not for a llama model"),
        ("gemma3-f32.gguf", "is not an mmproj file"),
        ("absent.gguf", "absent.gguf is neither a file here"),
    ],
)
def test_a_named_mmproj_that_does_not_fit_stops_the_start(converted, mmproj, problem):
    with pytest.raises(LoadError, match=problem):
        open_checkpoint(Source(**source_of(converted, mmproj=mmproj)))


def test_an_mmproj_is_refused_for_safetensors(converted):
    with pytest.raises(LoadError, match="--mmproj is for GGUF weights"):
        open_checkpoint(Source(str(converted / "gemma3"), mmproj="mmproj-gemma3-f32.gguf"))


def with_another_width(content):
    key = b"clip.vision.projection_dim" + (4).to_bytes(4, "little")
    return content.replace(key + (96).to_bytes(4, "little"), key + (80).to_bytes(4, "little"))


def of_another_type(content):
    return content.replace(b"\0idefics3", b"\0idefics9")


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (with_another_width, "rows of width 80, and these weights take 96"),
        (of_another_type, "idefics9 projector, which is not supported"),
        (lambda content: content[:-100], "is truncated"),
    ],
)
def test_a_found_mmproj_that_does_not_fit_leaves_a_text_model(converted, tmp_path, change, reason):
    weights = shutil.copy(converted / "idefics3-f32.gguf", tmp_path)
    content = (converted / "mmproj-idefics3-f32.gguf").read_bytes()
    (tmp_path / "mmproj-F16.gguf").write_bytes(change(content))
    checkpoint = open_checkpoint(Source(**source_of(converted, model=weights)))
    assert checkpoint.vision is None
    assert reason in checkpoint.vision_refusal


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
def hub(converted, tmp_path, monkeypatch):
    with serve_hub(tmp_path / "hub", monkeypatch) as hub:
        hub.files = {
            "M-Q8_0.gguf": (converted / "idefics3-f32.gguf").read_bytes(),
            "mmproj-F32.gguf": (converted / "mmproj-idefics3-f32.gguf").read_bytes(),
            "mmproj-Q8_0.gguf": (converted / "mmproj-idefics3-q8_0.gguf").read_bytes(),
        }
        yield hub


def from_hub(converted, *, download=True, model=REPOSITORY, **settings):
    source = Source(**source_of(converted, model=model, **settings))
    return open_checkpoint(source, download=download)


def test_one_mmproj_is_downloaded_and_then_needs_no_hub(converted, hub):
    assert from_hub(converted).vision
    assert hub.downloaded(".gguf") == ["M-Q8_0.gguf", "mmproj-Q8_0.gguf"]
    requests = hub.requests
    assert from_hub(converted).vision
    assert from_hub(converted, model=str(hub.snapshot / "M-Q8_0.gguf")).vision
    assert hub.requests == requests


def test_only_a_command_fetches_a_missing_mmproj_and_text_never_waits(converted, hub, monkeypatch):
    assert from_hub(converted, mmproj="none").vision is None
    requests = hub.requests
    assert "run `stateroom pull" in from_hub(converted, download=False).vision_refusal
    with monkeypatch.context() as offline:
        offline.setattr(constants, "HF_HUB_OFFLINE", True)
        assert "HF_HUB_OFFLINE is set" in from_hub(converted).vision_refusal
    assert (hub.downloaded(".gguf"), hub.requests) == (["M-Q8_0.gguf"], requests)
    assert from_hub(converted).vision


def test_an_unsupported_mmproj_is_not_downloaded(converted, hub):
    hub.files["mmproj-Q8_0.gguf"] = of_another_type(hub.files["mmproj-Q8_0.gguf"])
    assert "idefics9 projector" in from_hub(converted).vision_refusal
    assert hub.downloaded(".gguf") == ["M-Q8_0.gguf"]


def test_a_model_cached_without_its_processor_starts_offline(seeing, hub, monkeypatch):
    hub.files = files_in(seeing("idefics3"))
    assert open_checkpoint(Source(REPOSITORY)).vision
    for path in hub.snapshot.glob("*processor_config.json"):
        path.unlink()
    with monkeypatch.context() as offline:
        offline.setattr(constants, "HF_HUB_OFFLINE", True)
        assert "`stateroom pull`" in open_checkpoint(Source(REPOSITORY)).vision_refusal
    assert open_checkpoint(Source(REPOSITORY)).vision
