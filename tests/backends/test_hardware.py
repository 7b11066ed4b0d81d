from dataclasses import replace

import pytest
import torch

from backends.protocol import LoadError
from backends.system.hardware import HardwareOptions, SystemInfo, choose_hardware
from tests.support.hardware import HAS_MLX

PLAIN = SystemInfo(apple_silicon=False, rosetta=False, nvidia=False, has_mlx=False, has_torch=True)
cpu_build = pytest.mark.skipif(torch.version.cuda is not None, reason="this torch has CUDA")


@pytest.mark.parametrize(
    ("system", "options", "kind", "reason"),
    [
        ({}, {}, "cpu", "no Apple GPU and no NVIDIA card"),
        ({"rosetta": True}, {}, "cpu", "under Rosetta"),
        ({"apple_silicon": True}, {}, "cpu", "pip install mlx mlx-lm"),
        ({}, {"device": "cpu"}, "torch", "--device"),
        pytest.param({"nvidia": True}, {}, "cpu", "CPU-only build", marks=cpu_build),
        pytest.param({}, {"backend": "torch"}, "torch", "on the CPU", marks=cpu_build),
        pytest.param(
            {"apple_silicon": True, "has_mlx": True}, {}, "mlx", "Apple Silicon",
            marks=pytest.mark.skipif(not HAS_MLX, reason="MLX is not installed"),
        ),
    ],
)  # fmt: skip
def test_the_choice_comes_with_its_reason(system, options, kind, reason):
    hardware = choose_hardware(HardwareOptions(**options), replace(PLAIN, **system))
    assert hardware.kind == kind
    assert reason in hardware.reason


def test_a_working_card_is_chosen(monkeypatch):
    monkeypatch.setattr("backends.system.hardware._cuda_fault", lambda system: None)
    hardware = choose_hardware(HardwareOptions(), replace(PLAIN, nvidia=True))
    assert (hardware.kind, hardware.device) == ("torch", "cuda")


@pytest.mark.parametrize(
    ("system", "options", "message"),
    [
        ({}, {"backend": "mlx"}, r"pip install 'mlx\[cpu\]' mlx-lm"),
        ({"has_torch": False}, {"backend": "torch"}, "pip install torch"),
        ({}, {"device": "cuda:99"}, "cannot use --device cuda:99"),
        ({}, {"backend": "cpu", "device": "cuda"}, "--device is for the torch backend"),
        ({}, {"dtype": "float16"}, "compute in float32"),
    ],
)
def test_what_was_asked_for_and_cannot_be_had_is_an_error(system, options, message):
    with pytest.raises(LoadError, match=message):
        choose_hardware(HardwareOptions(**options), replace(PLAIN, **system))
