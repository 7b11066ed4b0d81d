"""Gemma 4 with pictures, against transformers."""

import functools
import json
import subprocess
import sys

import numpy as np
import pytest
import torch

from tests.support import run_converter
from tests.support.checkpoints import rewritten
from tests.support.contract import Feed, load, random_tokens
from tests.support.gemma4_models import FORMS, MARKER, reference_reading, save_model
from tests.support.hardware import BACKENDS, HAS_MLX
from tests.support.llama_cpp import llama_cpp_path
from tests.support.vision import Seer, assert_reads_as_transformers, drawn_picture

PUBLISHED = ["e2b", "experts", "unified"]
# One is scaled up, and one down. Each has more rows than the sliding window.
PICTURES = [drawn_picture(70, 40), drawn_picture(121, 390, seed=1)]
TEXT = f"<|start|>Compare {MARKER} with:{MARKER}What differs between the two?"


@functools.cache
def reading(folder):
    return reference_reading(folder, TEXT, PICTURES)


@pytest.mark.parametrize("on", BACKENDS)
@pytest.mark.parametrize("form", FORMS)
def test_a_prompt_with_pictures_scores_as_in_transformers(gemma4, form, on):
    folder = gemma4(form)
    assert_reads_as_transformers(Seer(folder, on), reading(folder), TEXT, PICTURES)


@pytest.mark.exhaustive
@pytest.mark.parametrize("form", PUBLISHED)
def test_a_prompt_with_a_picture_scores_as_in_transformers_on_triton(gemma4, form):
    folder = gemma4(form)
    text = f"<|start|>See {MARKER} here."
    want = reference_reading(folder, text, PICTURES[:1])
    assert_reads_as_transformers(Seer(folder, "triton"), want, text, PICTURES[:1])


@pytest.mark.parametrize("form", PUBLISHED)
def test_neither_chunks_nor_threads_change_a_bit(gemma4, form):
    _, whole = Seer(gemma4(form), threads=1).read(TEXT, PICTURES, chunk=200, decoded=0)
    _, cut = Seer(gemma4(form), threads=2).read(TEXT, PICTURES, chunk=7, decoded=9)
    np.testing.assert_array_equal(cut, whole)


@pytest.mark.parametrize("on", BACKENDS)
def test_bidirectional_pictures_change_no_bit_of_a_text(gemma4, tmp_path, on):
    source = gemma4("shared-and-bidirectional")
    causal = rewritten(source, tmp_path / "causal", lambda tensors: None)
    config = json.loads((causal / "config.json").read_text())
    config["text_config"]["use_bidirectional_attention"] = None
    (causal / "config.json").write_text(json.dumps(config))
    tokens = random_tokens(50)
    got, want = (Feed(load(folder, on=on), tokens).run(45, 4, 1) for folder in (source, causal))
    np.testing.assert_array_equal(got, want)


def test_projections_share_a_matrix_only_if_their_bounds_agree(gemma4):
    tower = Seer(gemma4("e2b")).vision._loaded_tower()
    counts = [(len(layer.qkv), len(layer.mlp.gate_up)) for layer in tower.layers]
    assert counts == [(3, 2), (1, 1)]


def with_large_values(tensors):
    """As in the published models, values past 65,504 arise that a later norm takes back."""
    factors = {"post_feedforward_layernorm": 5e3, "patch_ln1": 100, "patch_dense": 1e3}
    for name, tensor in tensors.items():
        if "vision" in name and (factor := factors.get(name.split(".")[-2])):
            tensor.mul_(factor)


@pytest.mark.parametrize("form", ["experts", "unified"])
def test_large_values_do_not_overflow_float16(gemma4, tmp_path, form):
    folder = rewritten(gemma4(form), tmp_path / "large", with_large_values)
    want = Seer(folder, "torch").rows(PICTURES[0])
    got = Seer(folder, "torch", "float16").rows(PICTURES[0])
    assert np.abs(got - want).mean() < want.std() / 50


def test_a_quantised_tower_stays_near_the_full_one(gemma4):
    want = Seer(gemma4("e2b")).rows(PICTURES[0])
    got = Seer(gemma4("e2b"), quantize="q8").rows(PICTURES[0])
    assert 0 < np.abs(got - want).mean() < want.std() / 10


def test_the_unified_embedder_is_found_under_the_names_of_its_modules(gemma4, tmp_path):
    def as_in_memory(tensors):
        for name in [name for name in tensors if "vision" in name]:
            new = name.replace("embed_vision.", "embed_vision.multimodal_embedder.")
            tensors[new.replace("vision_embedder.", "embed_vision.")] = tensors.pop(name)

    source = gemma4("unified")
    got = Seer(rewritten(source, tmp_path / "other", as_in_memory)).rows(PICTURES[0])
    np.testing.assert_array_equal(got, Seer(source).rows(PICTURES[0]))


def quantised_by_mlx(tensors, *, packed):
    """The tower's matrices at 8 bits: under mlx-vlm's names, or else as floats again."""
    import mlx.core as mx

    for name, weight in list(tensors.items()):
        is_matrix = name.endswith(".weight") and weight.ndim == 2
        if "vision" not in name or not is_matrix or weight.shape[1] % 32:
            continue
        parts = mx.quantize(mx.array(weight.numpy()), group_size=32, bits=8)
        if not packed:
            parts = [mx.dequantize(*parts, group_size=32, bits=8)]
        for suffix, part in zip(("weight", "scales", "biases"), parts, strict=False):
            tensors[name.removesuffix("weight") + suffix] = torch.from_numpy(np.array(part))
    for name in list(tensors) if packed else ():
        new = name.removeprefix("model.").replace("language_model.", "language_model.model.")
        tensors[new] = tensors.pop(name)


@pytest.mark.skipif(not HAS_MLX, reason="MLX writes the file")
@pytest.mark.parametrize("form", ["e2b", "unified"])
def test_a_file_of_mlx_community_sees_as_its_floats_do(gemma4, tmp_path, form):
    floats, packed = (
        rewritten(gemma4(form), tmp_path / name, functools.partial(quantised_by_mlx, packed=packed))
        for name, packed in (("floats", False), ("packed", True))
    )
    config = json.loads((packed / "config.json").read_text())
    config["quantization"] = {"group_size": 32, "bits": 8}
    (packed / "config.json").write_text(json.dumps(config))
    want = Seer(floats).rows(PICTURES[0])
    np.testing.assert_allclose(Seer(packed, "mlx").rows(PICTURES[0]), want, atol=1e-4)
    assert np.abs(Seer(packed).rows(PICTURES[0]) - want).mean() < want.std() / 10


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    """For each form a source folder, its GGUF file, and two mmproj files."""
    root = tmp_path_factory.mktemp("converted")
    jobs = []
    for form in PUBLISHED:
        source = str(save_model(root / form, form, pad_token_id=0))  # which GGUF files assume
        jobs.append([source, "--outtype", "f32", "--outfile", f"{source}.gguf"])
        for kind in ("f32", "q8_0"):
            target = str(root / f"mmproj-{form}-{kind}.gguf")
            jobs.append([source, "--mmproj", "--outtype", kind, "--outfile", target])
    command = [sys.executable, "-P", run_converter.__file__, llama_cpp_path("."), json.dumps(jobs)]
    subprocess.run(command, check=True)
    return root


def seer_of_gguf(root, form, kind):
    return Seer(
        root / f"{form}.gguf",
        mmproj=str(root / f"mmproj-{form}-{kind}.gguf"),
        tokenizer_file=str(root / form / "tokenizer.json"),
        max_picture_tokens=70,  # the file does not hold its budget
    )


@pytest.mark.exhaustive
@pytest.mark.parametrize("form", PUBLISHED)
def test_converted_files_score_as_their_source_does_in_transformers(converted, form):
    seer = seer_of_gguf(converted, form, "f32")
    assert_reads_as_transformers(seer, reading(converted / form), TEXT, PICTURES)


@pytest.mark.exhaustive
@pytest.mark.parametrize("form", PUBLISHED)
def test_a_quantised_mmproj_stays_near_its_source(converted, form):
    want = Seer(converted / form).rows(PICTURES[0])
    got = seer_of_gguf(converted, form, "q8_0").rows(PICTURES[0])
    assert 0 < np.abs(got - want).mean() < want.std() / 10
