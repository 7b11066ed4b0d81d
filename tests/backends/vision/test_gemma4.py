"""Gemma 4's pictures against transformers'."""

import functools

import pytest

from tests.support.gemma4_models import FORMS, MARKER, reference_reading, save_model
from tests.support.hardware import BACKENDS
from tests.support.vision import Seer, assert_reads_as_transformers, drawn_picture

PICTURES = [drawn_picture(70, 40), drawn_picture(121, 390, seed=1)]
TEXT = f"<|start|>Compare {MARKER} with:{MARKER}What differs between the two?"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return functools.cache(lambda form: save_model(tmp_path_factory.mktemp(form), form))


@functools.cache
def reading(folder):
    return reference_reading(folder, TEXT, PICTURES)


@pytest.mark.parametrize("on", BACKENDS)
@pytest.mark.parametrize("form", FORMS)
def test_a_prompt_with_pictures_scores_as_in_transformers(model, form, on):
    folder = model(form)
    assert_reads_as_transformers(Seer(folder, on), reading(folder), TEXT, PICTURES)
