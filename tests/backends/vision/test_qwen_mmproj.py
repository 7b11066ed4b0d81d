"""Qwen's tiny checkpoints, put through llama.cpp's own converter."""

import json
import subprocess
import sys

import numpy as np
import pytest

from backends.protocol import LoadError
from tests.support import run_converter
from tests.support.checkpoints import rewritten
from tests.support.llama_cpp import llama_cpp_path
from tests.support.qwen_models import MODELS, PICTURES, TEXT, processor_of
from tests.support.vision import Seer, assert_reads_as_transformers, reference_reading

pytestmark = pytest.mark.exhaustive  # the converter takes seconds to start


def with_published_experts(tensors):
    tensors |= {name: tensor.mT for name, tensor in tensors.items() if ".experts." in name}


@pytest.fixture(scope="module")
def converted(qwen, tmp_path_factory):
    """A function from a model type, and from another for its mmproj file, to their Seer."""
    root = tmp_path_factory.mktemp("qwen-converted")
    jobs = []
    for name in MODELS:
        source = qwen(name)
        if name == "qwen3_vl_moe":
            source = rewritten(source, root / name, with_published_experts)
        flags = ["--no-mtp"] if name.startswith("qwen3_5") else []
        jobs.append([str(source), "--outtype", "f32", "--outfile", f"{root}/{name}.gguf", *flags])
        for kind in ("f32", "f16", "bf16", "q8_0") if name == "qwen3_vl" else ("f32",):
            tower = f"{root}/mmproj-{name}-{kind}.gguf"
            jobs.append([str(source), "--mmproj", "--outtype", kind, "--outfile", tower])
    command = [sys.executable, "-P", run_converter.__file__, llama_cpp_path("."), json.dumps(jobs)]
    subprocess.run(command, check=True)

    def seer(name, tower=None, kind="f32", **options):
        return Seer(
            root / f"{name}.gguf",
            mmproj=f"{root}/mmproj-{tower or name}-{kind}.gguf",
            tokenizer_file=str(qwen(name) / "tokenizer.json"),
            **options,
        )

    return seer


@pytest.mark.parametrize("name", MODELS)
def test_converted_files_see_as_their_source_does(qwen, converted, caplog, name):
    """The file states no limits on pixels, and the published ones would overflow the context."""
    seer = converted(name, max_picture_tokens=40)
    assert not caplog.text
    pictures = [picture.resize((4 * picture.width, 4 * picture.height)) for picture in PICTURES[:2]]
    pictures.append(PICTURES[2].resize((500, 300)))
    reference = reference_reading(qwen(name), processor_of(qwen(name)), TEXT, pictures)
    assert_reads_as_transformers(seer, reference, TEXT, pictures)


def test_a_file_without_limits_has_those_of_the_published_models(converted):
    vision = converted("qwen3_5", max_picture_tokens=10**6).vision
    assert vision.layout(1, 1).size == (256, 256)
    assert vision.layout(9000, 9000).size == (4096, 4096)


@pytest.mark.parametrize("kind", ["f16", "bf16", "q8_0"])
def test_a_smaller_type_stays_near_float32(converted, kind):
    want = converted("qwen3_vl", max_picture_tokens=40).rows(PICTURES[0])
    got = converted("qwen3_vl", kind=kind, max_picture_tokens=40).rows(PICTURES[0])
    assert 0 < np.abs(got - want).mean() < want.std() / 50


@pytest.mark.parametrize(("name", "tower"), [("qwen3_vl", "qwen3_5"), ("qwen3_5", "qwen3_vl")])
def test_the_other_familys_tower_is_refused_though_its_width_fits(converted, name, tower):
    with pytest.raises(LoadError, match=r"belongs to another model.*DeepStack"):
        converted(name, tower)
