"""Whatever is wrong with the kernels, a user gets one line about it, and the right reply."""

import os
import shutil
import subprocess
import sysconfig
from pathlib import Path
from unittest import mock

import pytest
import torch

import backends
from backends.checkpoint.checkpoint import Source
from backends.loader.families import build_runner
from backends.loader.open_checkpoint import open_checkpoint
from backends.loader.warm_up import warm_up
from backends.protocol import PendingPass
from backends.torch.kernels import trust
from tests.support.checkpoints import reference_logprobs, reference_model
from tests.support.contract import Feed, load, random_tokens
from tests.support.hardware import HAS_CUDA, INTERPRET, KERNEL_DEVICE
from tests.support.servers import serve_process

pytest.importorskip("triton")

from backends.torch.kernels import product
from backends.torch.kernels.device import TritonDevice
from backends.torch.kernels.gpu import Gpu

FLAGS = ("--backend", "torch", "--device", KERNEL_DEVICE, "--dtype", "float32")
ENVIRONMENT = {} if HAS_CUDA else INTERPRET
FAULTS = {
    "wrong": ("packed.py", "level_bits + ZERO", "level_bits + ZERO + 1", "q4_0 80x1024 is wrong"),
    "crash": ("gpu.py", "self.kernel[self.grid]", "__import__('os').abort()", "crashed (signal 6)"),
}


def ask(client):
    return client.get("/v1/models").json()["data"][0]["backend"], client.text(max_tokens=4)


@pytest.fixture(scope="module")
def plain_reply(tiny):
    with serve_process(tiny("llama"), *FLAGS, "--no-kernels", env=ENVIRONMENT) as client:
        backend, reply = ask(client)
    assert backend == f"torch ({KERNEL_DEVICE})"
    assert reply
    return reply


def test_kernels_that_pass_their_trial_serve(tiny, plain_reply):
    with serve_process(tiny("llama"), *FLAGS, env=ENVIRONMENT) as client:
        backend, reply = ask(client)
    assert backend.startswith("triton (")
    assert reply == plain_reply


@pytest.mark.parametrize("fault", FAULTS)
def test_faulty_kernels_end_on_the_plain_path(tiny, tmp_path, plain_reply, fault):
    name, right, wrong, reason = FAULTS[fault]
    shutil.copytree(Path(backends.__file__).parent, tmp_path / "backends")
    kernel = tmp_path / "backends/torch/kernels" / name
    kernel.write_text(kernel.read_text().replace(right, wrong))
    environment = {**ENVIRONMENT, "XDG_CACHE_HOME": str(tmp_path)}
    with serve_process(tiny("llama"), *FLAGS, env=environment, cwd=tmp_path) as client:
        assert ask(client) == (f"torch ({KERNEL_DEVICE})", plain_reply)
        (line,) = [line for line in client.log.read_text().splitlines() if "without the" in line]
    assert reason in line


@pytest.fixture
def card(monkeypatch, tmp_path):
    """The checks for a card are made on the CPU, on a machine that has all that Triton needs."""
    support_fault = trust.support_fault
    monkeypatch.setattr(trust, "wants_kernels", lambda _: True)
    monkeypatch.setattr(trust, "support_fault", lambda _: support_fault("cuda"))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (8, 0))
    monkeypatch.setattr(sysconfig, "get_path", lambda _: str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    (tmp_path / "Python.h").touch()
    (tmp_path / "gcc").touch(0o755)
    assert trust.support_fault("cuda") is None


@pytest.mark.usefixtures("card")
@pytest.mark.parametrize("lack", ["C compiler", "Python.h", "7.5", "Triton is not installed"])
def test_a_machine_that_lacks_something_takes_the_plain_path(
    tiny, tmp_path, monkeypatch, caplog, lack
):
    match lack:
        case "C compiler":
            (tmp_path / "gcc").unlink()
        case "Python.h":
            (tmp_path / "Python.h").unlink()
        case "7.5":
            monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 5))
        case _:
            monkeypatch.setattr(trust, "find_spec", lambda _: None)
    feed = Feed(load(tiny("llama"), on="torch"), random_tokens(9))
    (message,) = caplog.messages
    assert lack in message
    assert feed.backend.info.backend == "torch (cpu)"
    want = reference_logprobs(reference_model(tiny("llama")), feed.tokens)
    assert feed.run() == pytest.approx(want, abs=2e-4)


def test_a_model_that_cannot_be_compiled_takes_the_plain_path(tiny, monkeypatch, caplog):
    def fail(*_, **__):
        raise RuntimeError("at 3:4\nPassManager::run failed")

    monkeypatch.setattr(trust, "kernel_fault", lambda *_: None)
    monkeypatch.setattr("backends.loader.on_torch._compiles", lambda _: True)
    monkeypatch.setattr("backends.torch.kernels.gpu.Gpu.launch", fail)
    assert load(tiny("llama"), on="triton").info.backend == f"torch ({KERNEL_DEVICE})"
    (message,) = caplog.messages
    assert message.endswith("could not be compiled for it (PassManager::run failed)")


@pytest.mark.parametrize("family", ["mistral", "t5", "qwen3.5-moe", "gemma4"])
def test_a_warm_up_leaves_nothing_for_a_request_to_compile(tiny, family):
    variants = set()

    def note(launch):
        constants = [(name, value) for name, value in launch.arguments.items() if name.isupper()]
        variants.add((launch.kernel.__name__, *constants))

    gpu = Gpu(torch.device("meta"), torch.bfloat16, submit=note)
    backend = build_runner(open_checkpoint(Source(str(tiny(family)))), TritonDevice(gpu))
    with mock.patch.object(PendingPass, "wait"), mock.patch.object(product, "INTERPRETED", False):
        warm_up(backend)
        warm = set(variants)
        for rows in (2, 16, 32, 64, 256, 400):
            feed = Feed(backend, random_tokens(rows))
            feed.cache.reserve(0, rows)
            backend.submit([feed.span(rows)])
    assert variants == warm
    assert len(warm) > 8


def test_a_verdict_is_kept_until_the_card_or_a_version_changes(tmp_path, monkeypatch):
    trials = []

    def run(command, **_):
        trials.append(command)
        Path(command[5]).write_text("")
        return subprocess.CompletedProcess(command, os.EX_OK)

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(subprocess, "run", run)
    monkeypatch.setattr(trust, "support_fault", lambda _: None)

    def trials_after(card, driver, dtype="bfloat16"):
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: card)
        monkeypatch.setattr(trust, "_driver_version", lambda: driver)
        assert trust.kernel_fault("cuda", dtype) is None
        return len(trials)

    assert trials_after("A", "580") == trials_after("A", "580") == 1
    assert trials_after("B", "580") == 2
    assert trials_after("A", "590") == 3
    assert trials_after("A", "580", "float16") == 4
    monkeypatch.setattr("triton.__version__", "9")
    assert trials_after("A", "580") == 5
