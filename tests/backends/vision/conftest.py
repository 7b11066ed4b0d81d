import functools

import pytest

from tests.support import qwen_models
from tests.support.siglip_models import save_model


@pytest.fixture(scope="session")
def seeing(tmp_path_factory):
    """A function from idefics3, smolvlm or gemma3 to the folder of a tiny checkpoint."""

    @functools.cache
    def folder(model_type):
        return save_model(tmp_path_factory.mktemp(f"seeing-{model_type}"), model_type)

    return folder


@pytest.fixture(scope="session")
def qwen(tmp_path_factory):
    """The same, for the model types in `qwen_models.MODELS`."""

    @functools.cache
    def folder(model_type):
        return qwen_models.save_model(tmp_path_factory.mktemp(f"seeing-{model_type}"), model_type)

    return folder
