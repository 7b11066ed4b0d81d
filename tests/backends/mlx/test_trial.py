"""A load on Metal, with the real trial in a real child process."""

import logging
import os

import numpy as np
import pytest

from backends.checkpoint.checkpoint import Source
from backends.loader.load_backend import load_backend
from backends.loader.open_checkpoint import open_checkpoint
from backends.system import kernel_trial
from backends.system.hardware import Hardware
from tests.support.checkpoints import reference_logprobs, reference_model
from tests.support.contract import Feed, random_tokens, step_together, table

pytest.importorskip("mlx.core")

IN_THE_TRIAL = """
import sys
if "backends.mlx.kernels.trial" in sys.orig_argv:
    import mlx.core as mx
    exec({code!r})
"""
SWAPPED = """
from tests.support.metal import metal_kernel_in
mx.fast.metal_kernel = metal_kernel_in({folder!r}, {old!r}, {new!r})
"""


@pytest.fixture
def load_after(tiny, tmp_path, monkeypatch, caplog):
    """Loads a model. The trial's process first runs some code."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    caplog.set_level(logging.WARNING)

    def load(code, dtype="float32", kernels=True):
        (tmp_path / "sitecustomize.py").write_text(IN_THE_TRIAL.format(code=code))
        hardware = Hardware(1, "mlx", "metal", dtype, kernels=kernels)
        return load_backend(open_checkpoint(Source(str(tiny("llama")))), hardware)

    return load


@pytest.fixture
def swapped(kernel_folder, kernels_with):
    """Swaps some text of the kernels in this process, and gives the code to do so in another."""

    def swap(old="", new=""):
        kernels_with(old, new)
        return SWAPPED.format(folder=str(kernel_folder), old=old, new=new)

    return swap


def assert_stock_and_right(backend, folder):
    assert backend.info.backend == "mlx (metal)"
    assert not backend.info.supports_invariant_spans
    feeds = [Feed(backend, random_tokens(6, seed)) for seed in (1, 2)]
    for count in (5, 1):
        step_together(*((feed, count) for feed in feeds))
    for feed in feeds:
        want = reference_logprobs(reference_model(folder), feed.tokens)
        np.testing.assert_allclose(table(feed.choices), want, atol=2e-4)


def test_right_kernels_are_used_and_tried_only_once(load_after, swapped, caplog, monkeypatch):
    backend = load_after(swapped(), "bfloat16")
    assert caplog.messages == []
    assert backend.info.backend == "mlx (metal) with kernels"
    assert backend.info.supports_invariant_spans

    crash = "mx.fast.metal_kernel = None"
    assert load_after(crash, "bfloat16").info.supports_invariant_spans
    monkeypatch.setattr("platform.platform", lambda: "a newer macOS")
    assert not load_after(crash, "bfloat16").info.supports_invariant_spans


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("T(total)", "T(total * 1.001f)", "their product is wrong"),
        ("T(total / total_mass)", "T(total)", "their attention for heads of 32 is wrong"),
        ("int RUN = 4", "int RUN = ROWS", "their product depends on the batch"),
        ("int RUN = 4", "int RUN = undeclared", "error:"),
    ],
    ids=["wrong product", "wrong attention", "not invariant", "does not compile"],
)
def test_a_bad_kernel_ends_on_the_stock_ops(load_after, swapped, tiny, caplog, old, new, reason):
    backend = load_after(swapped(old, new))
    (message,) = caplog.messages
    assert reason in message
    assert "\n" not in message
    assert_stock_and_right(backend, tiny("llama"))


def test_a_crashing_trial_ends_on_the_stock_ops(load_after, tiny, caplog):
    no_core_file = "import os, resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))"
    backend = load_after(f"{no_core_file}\nmx.fast.metal_kernel = lambda *_: os.abort()")
    (message,) = caplog.messages
    assert "their trial crashed (signal 6)" in message
    assert_stock_and_right(backend, tiny("llama"))


def test_a_trial_that_hangs_ends_on_the_stock_ops(load_after, tiny, caplog, monkeypatch):
    monkeypatch.setattr(kernel_trial, "TIMEOUT", 1)
    backend = load_after("import time; time.sleep(30)")
    assert "did not end" in caplog.text
    assert_stock_and_right(backend, tiny("llama"))


def test_a_trial_that_lacks_memory_is_no_verdict(load_after, caplog):
    fail = "def fail(*_): raise RuntimeError({!r})\nmx.fast.metal_kernel = fail"
    load_after(fail.format("[metal::malloc] Resource limit exceeded"))
    load_after(fail.format("a second trial"))
    first, second = caplog.messages
    assert "could not finish ([metal::malloc]" in first
    assert "crashed (a second trial)" in second


def test_no_kernels_means_no_trial(load_after, tiny, tmp_path, caplog):
    backend = load_after(f"open({str(tmp_path / 'ran')!r}, 'w').close()", kernels=False)
    assert not (tmp_path / "ran").exists()
    assert caplog.messages == []
    assert_stock_and_right(backend, tiny("llama"))
