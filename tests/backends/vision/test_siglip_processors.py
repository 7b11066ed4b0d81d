"""The tokens and pixels that SmolVLM and Gemma 3 are shown, against transformers' processors."""

import shutil

import numpy as np
import pytest

from backends.checkpoint.checkpoint import Source
from backends.loader.open_checkpoint import open_checkpoint
from backends.vision.registry import find_vision_family
from tests.support.siglip_models import MODEL_TYPES, processor_of
from tests.support.vision import amend_json, drawn_picture

AWKWARD = [(1, 1), (5000, 3), (3, 5000), (32, 32), (96, 96), (97, 33), (33, 97), (64, 65), (99, 32)]
SIZES = [*AWKWARD, *map(tuple, np.random.default_rng(0).integers(1, 200, (12, 2)).tolist())]


class Processors:
    """Ours, and transformers' for the same files."""

    def __init__(self, folder, model_type, **source):
        checkpoint = open_checkpoint(Source(str(folder), **source))
        self.tokenizer = checkpoint.tokenizer.tokenizer
        self.ours = find_vision_family(checkpoint.config).processor(checkpoint.vision)
        self.theirs = processor_of(folder, model_type)

    def assert_alike(self, size, /, *, low_detail=False, **options):
        picture = drawn_picture(*size)
        want = self.theirs(
            text=[self.ours.marker],
            images=[[picture]],
            add_special_tokens=False,
            input_data_format="channels_last",  # or a height of 3 is taken for the colours
            **options,
        )
        layout = self.ours.layout(*size, low_detail=low_detail)
        assert self.tokenizer.encode(layout.text).ids == want["input_ids"][0], size
        tiles = np.array(self.ours.tiles(picture, layout)).transpose(0, 3, 1, 2)
        pixels = np.array(want["pixel_values"])
        np.testing.assert_allclose(tiles, pixels.reshape(-1, *pixels.shape[-3:]), 1e-5, 1e-5)


@pytest.mark.parametrize("model_type", MODEL_TYPES)
def test_any_size_gives_transformers_tokens_and_pixels(seeing, model_type):
    processors = Processors(seeing(model_type), model_type)
    for size in SIZES:
        processors.assert_alike(size)


@pytest.mark.parametrize(
    ("model_type", "settings"),
    [
        ("idefics3", {"size": {"longest_edge": 75}}),
        ("idefics3", {"size": {"longest_edge": 20}}),
        ("idefics3", {"do_image_splitting": False}),
        ("idefics3", {"resample": 3, "do_normalize": False}),
        ("gemma3", {"rescale_factor": 1 / 128, "image_mean": 0.25}),
        ("gemma3", {"do_rescale": False, "image_std": 100}),
        ("gemma3", {"do_pan_and_scan": True, "pan_and_scan_min_crop_size": 8}),
    ],
    ids=str,
)
def test_a_processors_settings_mean_what_they_do_in_transformers(
    seeing, tmp_path, model_type, settings
):
    folder = shutil.copytree(seeing(model_type), tmp_path / "copy")
    amend_json(folder / "preprocessor_config.json", **settings)
    processors = Processors(folder, model_type)
    for size in AWKWARD:
        processors.assert_alike(size)


def test_the_image_processor_may_lie_inside_the_processors_file(seeing, tmp_path):
    folder = shutil.copytree(seeing("idefics3"), tmp_path / "copy")
    sizes = {"size": {"longest_edge": 64}, "max_image_size": {"longest_edge": 32}}
    amend_json(folder / "processor_config.json", image_processor=sizes)
    Processors(folder, "idefics3").assert_alike((97, 60))


def test_low_detail_is_one_tile(seeing):
    processors = Processors(seeing("idefics3"), "idefics3")
    for size in AWKWARD:
        processors.assert_alike(size, low_detail=True, do_image_splitting=False)


@pytest.mark.parametrize(
    ("limit", "size", "options"),
    [
        (40, (90, 90), {}),
        (39, (90, 90), {"size": {"longest_edge": 64}}),
        (16, (90, 20), {}),
        (15, (90, 20), {"size": {"longest_edge": 64}}),
        (19, (90, 90), {"do_image_splitting": False}),
        (1, (90, 20), {"do_image_splitting": False}),
    ],
)
def test_a_limit_on_tokens_gives_the_largest_grid_that_fits(seeing, limit, size, options):
    processors = Processors(seeing("idefics3"), "idefics3", max_picture_tokens=limit)
    processors.assert_alike(size, **options)
