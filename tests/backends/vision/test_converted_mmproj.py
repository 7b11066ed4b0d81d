"""GGUF weights with their mmproj file, both from llama.cpp's own converter."""

import json
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from backends.checkpoint.gguf.file import open_gguf
from backends.checkpoint.tensors import Tensors
from backends.loader.load_vision import load_vision
from backends.vision import gemma3
from tests.support import run_converter
from tests.support.checkpoints import rewritten
from tests.support.llama_cpp import llama_cpp_path
from tests.support.siglip_models import MARKERS
from tests.support.vision import Seer, drawn_picture

pytestmark = pytest.mark.exhaustive  # the converter takes seconds to import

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
