"""SmolVLM and Gemma 3 against transformers."""

import functools

import pytest

from tests.support.hardware import BACKENDS
from tests.support.siglip_models import MARKERS, processor_of
from tests.support.vision import (
    Seer,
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
@pytest.mark.parametrize("model_type", MARKERS)
def test_a_prompt_with_pictures_scores_as_in_transformers(seeing, model_type, on):
    folder = seeing(model_type)
    want = reading(folder, model_type)
    assert_reads_as_transformers(Seer(folder, on), want, text_for(model_type), PICTURES)
