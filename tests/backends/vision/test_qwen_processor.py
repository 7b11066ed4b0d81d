"""How Qwen scales a picture, and where its rows lie among the positions."""

import copy
import itertools
import json

import numpy as np
import pytest
import torch
import transformers

from backends.checkpoint.tensors import Tensors
from backends.models.decoder_loader import DecoderLoader
from backends.models.picture_input import PictureInput
from backends.models.registry import decoder_config
from backends.ops.protocol import Segment
from backends.protocol import LoadError, PictureRun, Span
from backends.vision import qwen_tower
from backends.vision.family import VisionFiles
from backends.vision.qwen import LOW_DETAIL_TOKENS, ROW, Processor
from tests.support.checkpoints import reference_model
from tests.support.vision import drawn_picture

PATCHES = {"patch_size": 16, "merge_size": 2, "temporal_patch_size": 2}
PUBLISHED = {"size": {"shortest_edge": 65_536, "longest_edge": 16_777_216}}
PUBLISHED_TOKENS = 16_384
SIDES = [1, 2, 15, 16, 17, 48, 80, 199, 255, 256, 257, 640, 1080, 3024, 4032, 4113, 9000, 60_000]


def processor(settings, max_tokens=None):
    text = {"hidden_size": qwen_tower.DEFAULTS["out_hidden_size"]}
    config = {"model_type": "qwen3_vl", "text_config": text, "vision_config": {}}
    return Processor(VisionFiles(config, PATCHES | settings, Tensors({}), max_tokens))


def theirs(settings):
    return transformers.Qwen2VLImageProcessorPil.from_dict(copy.deepcopy(PATCHES | settings))


def tokens(ours, width, height, low_detail=False):
    layout = ours.layout(width, height, low_detail=low_detail)
    count = layout.text.count(ROW)
    assert layout.size == (32 * layout.columns, 32 * count / layout.columns)
    return count


@pytest.mark.parametrize(
    "settings",
    [
        PUBLISHED,
        {},
        {"min_pixels": 4096, "max_pixels": 20_000},
        PUBLISHED | {"min_pixels": None, "max_pixels": 500_000},
        {"min_pixels": 9000, "max_pixels": 90_000, "size": {"min_pixels": 1, "max_pixels": 2}},
    ],
)
def test_a_picture_has_as_many_tokens_as_in_transformers(settings):
    ours = processor(settings, PUBLISHED_TOKENS)
    reference = theirs(settings)
    for width, height in itertools.product(SIDES, SIDES):
        if max(width, height) <= 200 * min(width, height):  # it refuses the rest
            patches = reference.get_number_of_image_patches(height, width)
            assert 4 * tokens(ours, width, height) == patches, (width, height)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"image_mean": [0.1, 0.2, 0.3], "image_std": [0.9, 0.8, 0.7], "resample": 2},
        {"do_normalize": False, "max_pixels": 9000},
    ],
)
@pytest.mark.parametrize("size", [(1, 1), (64, 96), (211, 77), (2, 400)])
def test_the_pixels_are_those_of_transformers(settings, size):
    picture = drawn_picture(*size)
    ours = processor(settings)
    (tile,) = ours.tiles(picture, ours.layout(*size, low_detail=False))
    reference = theirs(settings)
    got, *_ = reference.patchify(tile.transpose(2, 0, 1), **PATCHES)
    np.testing.assert_allclose(got, reference(picture)["pixel_values"], atol=1e-6, rtol=0)


@pytest.mark.parametrize("limit", [1, 2, 63, 65, 1024])
def test_no_shape_takes_more_tokens_than_the_limit(limit):
    free = processor(PUBLISHED, PUBLISHED_TOKENS)
    limited = processor(PUBLISHED, limit)
    for size in itertools.product(SIDES, SIDES):
        assert 1 <= tokens(limited, *size) <= limit
        assert 1 <= tokens(limited, *size, low_detail=True) <= min(limit, LOW_DETAIL_TOKENS)
        if tokens(free, *size) <= limit:
            assert tokens(limited, *size) == tokens(free, *size)


def test_a_photo_is_scaled_to_the_limit_and_keeps_its_shape():
    assert processor(PUBLISHED, 10**6).layout(4032, 3024, low_detail=False).size == (4032, 3008)
    assert processor(PUBLISHED, 1024).layout(4032, 3024, low_detail=False).size == (1152, 864)
    assert processor(PUBLISHED).layout(3024, 4032, low_detail=True).size == (416, 576)


def test_by_default_no_picture_takes_more_tokens_than_in_llama_cpp():
    ours = processor(PUBLISHED)
    assert max(tokens(ours, *size) for size in itertools.product(SIDES, SIDES)) <= 4096
    assert tokens(ours, 9000, 9000) == tokens(ours, 80_000_000, 1) == 4096


def test_the_limits_may_be_spelt_the_old_way_within_the_size():
    old = processor({"size": {"min_pixels": 4 * 1024, "max_pixels": 100 * 1024}})
    assert (tokens(old, 1, 1), tokens(old, 640, 640)) == (4, 100)


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"patch_size": 14}, "patch_size 14"),
        ({"merge_size": 1}, "merge_size 1"),
        ({"size": {"height": 64, "width": 64}}, "size.shortest_edge"),
        ({"max_pixels": 0}, "max_pixels"),
    ],
)
def test_settings_that_cannot_be_honoured_are_refused(settings, named):
    with pytest.raises(LoadError, match=named):
        processor(settings)


def test_the_towers_defaults_are_those_of_transformers():
    reference = json.loads(transformers.Qwen3VLVisionConfig().to_json_string(use_diff=False))
    assert {key: reference[key] for key in qwen_tower.DEFAULTS} == qwen_tower.DEFAULTS


@pytest.mark.parametrize("chunk", [1, 4, 11, 100])
def test_coordinates_are_those_of_transformers_however_the_prompt_is_cut(qwen, chunk):
    grids = [(2, 5), (6, 3), (1, 1), (1, 7), (4, 1), (3, 3)]
    kinds = []
    runs = []
    for gap, (lines, columns) in enumerate(grids):
        start = len(kinds) + gap
        runs.append(PictureRun(range(start, start + lines * columns), columns))
        kinds += [0] * gap + [1] * lines * columns
    kinds += [0] * 9  # the reply
    patches = torch.tensor([[1, 2 * lines, 2 * columns] for lines, columns in grids])
    ids = torch.tensor([kinds])
    want, _ = reference_model(qwen("qwen3_vl")).model.get_rope_index(ids, ids, patches)

    pictures = PictureInput(None, {}, on_grid=True)
    got = []
    for start in range(0, len(kinds), chunk):
        span = Span(None, start, kinds[start : start + chunk], pictures=runs)
        got.append(pictures.placed(Segment(None, start, len(span.tokens)), span).coordinates)
    np.testing.assert_array_equal(np.concatenate(got), want[:, 0].T)


@pytest.mark.parametrize(
    ("model_type", "settings"),
    [
        ("qwen3_vl_text", {}),
        ("qwen3_vl_moe_text", {}),
        ("qwen3_5_text", {}),
        ("qwen3_5_moe_text", {}),
        ("qwen3_vl_text", {"rope_type": "yarn", "factor": 3.0, "mrope_section": [50, 4, 10]}),
        ("qwen3_vl_text", {"mrope_section": [16, 24, 24], "mrope_interleaved": False}),
    ],
)
def test_each_pair_turns_by_the_axis_that_it_does_in_transformers(model_type, settings):
    config = transformers.AutoConfig.for_model(model_type, rope_parameters=dict(settings) or None)
    with torch.device("meta"):
        config.num_hidden_layers = 0
        rotary = type(transformers.AutoModel.from_config(config).rotary_emb)
    coordinates = np.array([[1, 2, 3], [3, 0, 1]], np.int32)
    _, want = rotary(config)(torch.zeros(1), torch.tensor(coordinates.T[:, None]))

    rope = DecoderLoader(decoder_config(config.to_dict()), None).rope()
    sines = rope.cos_sin_at(coordinates)[:, 1]
    np.testing.assert_allclose(np.tile(sines, 2), want[0], atol=1e-6, rtol=1e-3)
