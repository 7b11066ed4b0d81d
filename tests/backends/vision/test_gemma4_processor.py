"""How Gemma 4 scales a picture, at the published models' settings."""

import numpy as np
import pytest
from transformers import Gemma4ImageProcessorPil
from transformers.models.gemma4.image_processing_pil_gemma4 import get_aspect_ratio_preserving_size

from backends.checkpoint.tensors import Tensors
from backends.protocol import LoadError
from backends.vision.family import VisionFiles
from backends.vision.gemma4_processor import BUDGETS
from backends.vision.pixels import patches
from backends.vision.registry import find_vision_family
from tests.support.vision import drawn_picture

SIDES = [1, 2, 3, 7, 47, 48, 49, 70, 280, 281, 480, 672, 768, 960, 1080, 1120, 1920, 13_440, 60_000]
SIZES = [
    *((width, height) for width in SIDES for height in SIDES),
    *np.random.default_rng(0).integers(1, 5000, (300, 2)).tolist(),
]


def processor(model_type="gemma4", tower=None, max_tokens=None, **settings):
    config = {"model_type": model_type, "text_config": {}, "vision_config": tower or {}}
    files = VisionFiles(config, settings, Tensors({}), max_tokens)
    return find_vision_family(config).processor(files)


def tokens(seeing, width, height, *, low_detail=False):
    return seeing.layout(width, height, low_detail=low_detail).text.count(seeing.row_token)


@pytest.mark.parametrize("model_type", ["gemma4", "gemma4_unified"])
@pytest.mark.parametrize("budget", BUDGETS)
def test_every_size_is_scaled_as_in_transformers(model_type, budget):
    seeing = processor(model_type, max_soft_tokens=budget)
    for width, height in SIZES:
        down, across = get_aspect_ratio_preserving_size(height, width, 16, 9 * budget, 3)
        layout = seeing.layout(width, height, low_detail=False)
        assert layout.size == (across, down)
        assert layout.text == f"<|image>{'<|image|>' * (across * down // 48**2)}<image|>"


@pytest.mark.parametrize(
    ("size", "settings"),
    [
        ((1, 1), {}),
        ((3000, 2), {}),
        ((1, 900), {}),
        ((500, 333), {}),
        ((480, 336), {}),  # it needs no scaling
        ((90, 70), {"resample": 2, "rescale_factor": 0.01}),
        ((90, 70), {"image_mean": [0.5] * 3}),  # which counts only with do_normalize
        ((90, 70), {"do_normalize": True, "image_mean": [0.1, 0.2, 0.3], "image_std": [1, 2, 3]}),
    ],
)
def test_pixels_are_those_of_transformers(size, settings):
    picture = drawn_picture(*size)
    seeing = processor(max_soft_tokens=70, **settings)
    (tile,) = seeing.tiles(picture, seeing.layout(*size, low_detail=False))
    got = patches(tile, 16).reshape(-1, 768)
    reference = Gemma4ImageProcessorPil(max_soft_tokens=70, **settings)
    want = reference(picture, input_data_format="channels_last")
    assert len(got) == 9 * want["num_soft_tokens_per_image"][0]
    np.testing.assert_allclose(got, want["pixel_values"][0][: len(got)], atol=1e-6)


@pytest.mark.parametrize(
    ("limit", "full", "low"),
    [(None, 280, 70), (1, 1, 1), (50, 50, 50), (279, 140, 70), (560, 560, 70), (9999, 1120, 70)],
)
def test_the_limit_chooses_the_largest_trained_budget_within_it(limit, full, low):
    seeing = processor(max_tokens=limit)
    assert tokens(seeing, 60_000, 1) == full
    assert tokens(seeing, 60_000, 1, low_detail=True) == low
    assert all(1 <= tokens(seeing, *size) <= full for size in SIZES)


def test_a_side_ends_where_the_position_table_does():
    layout = processor(tower={"position_embedding_size": 64}).layout(5000, 1, low_detail=False)
    assert layout.size == (21 * 48, 48)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"max_soft_tokens": 256}, "max_soft_tokens 256"),
        ({"patch_size": 14}, "42 pixels"),
        ({"do_resize": False}, "do_resize"),
        ({"tower": {"hidden_activation": "quick_gelu"}}, "quick_gelu"),
        ({"tower": {"rope_parameters": {"rope_type": "yarn"}}}, "yarn"),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_refused(settings, cause):
    with pytest.raises(LoadError, match=cause):
        processor(**settings)
