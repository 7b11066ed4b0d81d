import functools
import gc
import os
import shutil
from pathlib import Path

import openai
import pytest
from hypothesis import settings
from playwright.sync_api import expect, sync_playwright

# isort: off
import tests.support.hardware  # noqa: F401  (it must import Triton before transformers does)
# isort: on

from tests.support.checkpoints import FAMILIES, save_checkpoint
from tests.support.servers import serve_process
from tests.support.tiny_embedders import save_embedder

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
# No folder can lie below this, so neither a test nor its subprocess finds a developer's own models.
os.environ["OLLAMA_MODELS"] = os.environ["LM_STUDIO_HOME"] = os.devnull
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
gc.set_threshold(20_000)  # by default, the collector takes a quarter of the backends' tests' time

# The first needs less than half of the processor time that the whole browser does.
BROWSERS = ["chromium-headless-shell", "chromium", "chromium-browser"]
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


def pytest_collection_modifyitems(items):
    """One worker takes the longest file, so that the other alone compiles for each processor."""
    items.sort(
        key=lambda item: (item.path.name != "test_contract.py", item.path.parent.name != "cpu")
    )


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A function from a name in FAMILIES to the folder of its checkpoint."""

    @functools.cache
    def folder(family):
        return save_checkpoint(tmp_path_factory.mktemp(family, numbered=False), FAMILIES[family])

    return folder


@pytest.fixture(scope="session")
def tiny_embedder(tmp_path_factory):
    """A function from a name in EMBEDDERS to the folder of its checkpoint."""
    return functools.cache(lambda name: save_embedder(tmp_path_factory.mktemp(name), name))


@pytest.fixture(scope="session")
def real_server():
    models = "HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2", "google-t5/t5-small"
    with serve_process(
        *models, "sentence-transformers/all-MiniLM-L6-v2", "--backend", "cpu"
    ) as client:
        yield client


@pytest.fixture
def sdk(real_server):
    with openai.OpenAI(base_url=f"{real_server.url}/v1", api_key="none") as client:
        yield client


@pytest.fixture(scope="session")
def outside_file():
    """Third-party data is not part of the project. Tests that use it skip where it is absent."""

    def find(name):
        path = Path(__file__).parents[2] / "shared" / name
        if not path.exists():
            pytest.skip(f"needs ../shared/{name}")
        return path

    return find


@pytest.fixture(scope="module")
def browser():
    """Not for the session: while Playwright runs, its thread can run no other event loop."""
    if not (chromium := next(filter(None, map(shutil.which, BROWSERS)), None)):
        pytest.skip("needs chromium on PATH")
    expect.set_options(timeout=90_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def page(browser, request):
    """A tab in a new profile. Its indirect parameter is the screen of a phone."""
    options = {"viewport": {"width": 1000, "height": 600}}
    if screen := getattr(request, "param", None):
        options = {"viewport": screen, "is_mobile": True, "has_touch": True}
    faults = []
    with browser.new_context(**options) as profile:
        profile.on("weberror", lambda fault: faults.append(fault.error))
        yield profile.new_page()
    assert faults == []
