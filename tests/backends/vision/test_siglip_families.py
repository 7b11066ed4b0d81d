"""SmolVLM and Gemma 3 against transformers."""

import functools
import re

import numpy as np
import pytest
import torch
import transformers

from backends.vision import siglip, smolvlm
from tests.support.checkpoints import rewritten
from tests.support.hardware import BACKENDS
from tests.support.siglip_models import MARKERS, MODEL_TYPES, processor_of
from tests.support.vision import (
    Seer,
    amend_json,
    assert_reads_as_transformers,
    drawn_picture,
    reference_reading,
)

PICTURES = [drawn_picture(70, 40), drawn_picture(21, 90, seed=1)]


def text_for(model_type):
    marker = MARKERS[model_type]
    return f"<|start|>Compare {marker} with this one:{marker}What differs between the two?"


@functools.cache
def reading(folder, model_type):
    processor = processor_of(folder, model_type)
    return reference_reading(folder, processor, text_for(model_type), PICTURES)


@pytest.mark.parametrize("on", BACKENDS)
@pytest.mark.parametrize("model_type", MODEL_TYPES)
def test_a_prompt_with_pictures_scores_as_in_transformers(seeing, model_type, on):
    folder = seeing(model_type)
    want = reading(folder, model_type)
    assert_reads_as_transformers(Seer(folder, on), want, text_for(model_type), PICTURES)


@pytest.mark.exhaustive
@pytest.mark.parametrize("model_type", ["idefics3", "gemma3"])
def test_the_triton_kernels_score_it_so_too(seeing, model_type):
    folder = seeing(model_type)
    want = reading(folder, model_type)
    assert_reads_as_transformers(Seer(folder, "triton"), want, text_for(model_type), PICTURES)


@pytest.mark.parametrize("model_type", ["idefics3", "gemma3"])
def test_a_pictures_rows_have_the_same_bits_for_any_thread_count(seeing, model_type):
    one, three = (Seer(seeing(model_type), threads=count).rows(PICTURES[0]) for count in (1, 3))
    np.testing.assert_array_equal(one, three)


def as_mlx_vlm_saves_it(tensors):
    for stored in list(tensors):
        tensor = tensors.pop(stored)
        name = stored.removeprefix("model.").replace("text_model.", "language_model.")
        name = re.sub(r"^lm_head", "language_model.lm_head", name)
        name = re.sub(r"^vision_tower\.(vision_model\.)?", "vision_tower.vision_model.", name)
        tensors[name] = tensor.permute(0, 2, 3, 1) if tensor.ndim == 4 else tensor


@pytest.mark.parametrize("model_type", ["idefics3", "gemma3"])
def test_mlx_communitys_names_and_channel_order_change_nothing(seeing, tmp_path, model_type):
    source = seeing(model_type)
    seer = Seer(rewritten(source, tmp_path / "mlx", as_mlx_vlm_saves_it))
    assert_reads_as_transformers(seer, reading(source, model_type), text_for(model_type), PICTURES)


@pytest.mark.parametrize("on", BACKENDS)
def test_mlx_communitys_quantised_tower_gives_the_rows_of_its_rounded_weights(seeing, tmp_path, on):
    mx = pytest.importorskip("mlx.core")

    def quantise(tensors, *, packed):
        as_mlx_vlm_saves_it(tensors)
        for name, tensor in list(tensors.items()):
            if name.startswith(("vision_model", "connector")) and tensor.ndim == 2:
                parts = mx.quantize(mx.array(tensor.numpy()), group_size=32, bits=4)
                arrays = parts if packed else [mx.dequantize(*parts, group_size=32, bits=4)]
                for suffix, array in zip(("weight", "scales", "biases"), arrays, strict=False):
                    tensors[name.removesuffix("weight") + suffix] = torch.tensor(np.array(array))

    source = seeing("idefics3")
    rounded = rewritten(source, tmp_path / "rounded", functools.partial(quantise, packed=False))
    packed = rewritten(source, tmp_path / "packed", functools.partial(quantise, packed=True))
    amend_json(packed / "config.json", quantization={"group_size": 32, "bits": 4})
    want = Seer(rounded).rows(PICTURES[0])
    assert np.abs(Seer(packed, on).rows(PICTURES[0]) - want).mean() < want.std() / 25


def test_a_config_may_leave_out_transformers_defaults():
    for defaults, model_types in (
        (smolvlm.DEFAULTS, ["idefics3_vision", "smolvlm_vision"]),
        (siglip.DEFAULTS, ["siglip_vision_model"]),
    ):
        for model_type in model_types:
            theirs = transformers.AutoConfig.for_model(model_type).to_dict()
            assert defaults == {key: theirs[key] for key in defaults}
