"""Qwen3-VL and Qwen3.5 with pictures, against transformers."""

import json
import shutil

import numpy as np
import pytest

from backends.checkpoint.checkpoint import Source
from backends.loader.open_checkpoint import open_checkpoint
from backends.models import decoder_loader
from backends.protocol import Span
from gateway.engine.kv_cache_allocator import run_pass
from tests.support.checkpoints import rewritten
from tests.support.contract import Feed, caches_of, full_logprobs, load, random_tokens, table
from tests.support.hardware import BACKENDS
from tests.support.qwen_models import MODELS, PICTURES, TEXT, TOWER, reference, save_model
from tests.support.vision import Seer, amend_json, assert_reads_as_transformers


@pytest.mark.parametrize("on", BACKENDS)
@pytest.mark.parametrize("model_type", MODELS)
def test_logprobs_are_those_of_transformers(qwen, model_type, on):
    folder = qwen(model_type)
    assert_reads_as_transformers(Seer(folder, on), reference(folder), TEXT, PICTURES)


@pytest.mark.exhaustive
@pytest.mark.parametrize("model_type", ["qwen3_vl", "qwen3_5"])
def test_logprobs_are_those_of_transformers_on_triton(qwen, model_type):
    folder = qwen(model_type)
    assert_reads_as_transformers(Seer(folder, "triton"), reference(folder), TEXT, PICTURES)


@pytest.mark.parametrize("model_type", ["qwen3_vl", "qwen3_5"])
def test_neither_chunks_nor_threads_change_a_bit(qwen, model_type):
    _, whole = Seer(qwen(model_type), threads=1).read(TEXT, PICTURES, chunk=200, decoded=0)
    _, cut = Seer(qwen(model_type), threads=2).read(TEXT, PICTURES, chunk=7, decoded=9)
    np.testing.assert_array_equal(cut, whole)


def test_a_text_in_the_same_pass_as_a_picture_keeps_every_bit(qwen):
    seer = Seer(qwen("qwen3_vl"))
    backend = seer.backend
    tokens, runs = seer.prompt(TEXT, PICTURES)
    cache = caches_of(backend).new_cache(backend, tokens)
    seeing = Span(cache, 0, tokens, full_logprobs(backend, len(tokens)), pictures=runs)
    text = random_tokens(30)
    feed = Feed(backend, text)
    beside, seen = run_pass(backend, [feed.span(len(text)), seeing])
    cache.release()
    np.testing.assert_array_equal(table(beside), Feed(backend, text).run())
    np.testing.assert_array_equal(table(seen), seer.read(TEXT, PICTURES)[1])


@pytest.mark.parametrize("on", BACKENDS)
def test_the_axes_change_no_bit_of_a_text(qwen, monkeypatch, on):
    text = random_tokens(20)
    got = Feed(load(qwen("qwen3_5"), on=on), text).run(19, 1)
    monkeypatch.setattr(decoder_loader, "with_axes", lambda rope, *_: rope)
    np.testing.assert_array_equal(got, Feed(load(qwen("qwen3_5"), on=on), text).run(19, 1))


def renamed(tensors, replacements):
    for old, new in replacements.items():
        for name in [name for name in tensors if name.startswith(old)]:
            tensors[new + name.removeprefix(old)] = tensors.pop(name)


def as_mlx_vlm_saves(tensors):
    kernel = "model.visual.patch_embed.proj.weight"
    tensors[kernel] = tensors[kernel].permute(0, 2, 3, 4, 1)
    names = {
        "model.visual.": "vision_tower.",
        "model.language_model.": "language_model.model.",
        "lm_head.": "language_model.lm_head.",
    }
    renamed(tensors, names)


def within_the_text_model(tensors):
    renamed(tensors, {"model.visual.": "model.language_model.visual."})


@pytest.mark.parametrize("change", [as_mlx_vlm_saves, within_the_text_model])
def test_the_tower_is_found_in_other_layouts(qwen, tmp_path, change):
    source = qwen("qwen3_vl")
    seer = Seer(rewritten(source, tmp_path / "other", change))
    assert_reads_as_transformers(seer, reference(source), TEXT, PICTURES)


def test_a_quantised_tower_stays_near_the_full_one(tmp_path):
    """As in the published towers, the width is whole blocks of 32, and the inner width is not."""
    folder = save_model(tmp_path, "qwen3_vl", hidden_size=64)
    want = Seer(folder).rows(PICTURES[0])
    got = Seer(folder, quantize="q8").rows(PICTURES[0])
    assert 0 < np.abs(got - want).mean() < want.std() / 20


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("hidden_act", "quick_gelu"),
        ("in_channels", 4),
        ("patch_size", [4, 4]),
        ("num_heads", 8),
        ("out_hidden_size", 48),
        ("rope_parameters", {"rope_type": "linear"}),
    ],
)
def test_a_tower_that_cannot_be_run_is_refused_by_its_setting(qwen, tmp_path, key, value):
    folder = shutil.copytree(qwen("qwen3_vl"), tmp_path / "copy")
    config = json.loads((folder / "config.json").read_text())
    config["vision_config"][key] = value
    (folder / "config.json").write_text(json.dumps(config))
    checkpoint = open_checkpoint(Source(str(folder)))
    assert checkpoint.vision is None
    assert f"{key} {value}" in checkpoint.vision_refusal


def test_a_setting_that_would_fail_every_picture_is_found_at_the_start(qwen, tmp_path):
    folder = shutil.copytree(qwen("qwen3_vl"), tmp_path / "copy")
    amend_json(folder / "config.json", vision_config=TOWER | {"spatial_merge_size": 0})
    amend_json(folder / "preprocessor_config.json", merge_size=0)
    assert "cannot be used" in open_checkpoint(Source(str(folder))).vision_refusal
