"""The backends that this machine can run. Real CUDA and Metal are picked up where present."""

import os
from contextlib import nullcontext
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import pytest
import torch

from tests.support.interpreter import import_interpreted_kernels

HAS_MLX = all(map(find_spec, ("mlx", "mlx_lm")))
HAS_TRITON = bool(find_spec("triton"))
HAS_CUDA = torch.cuda.is_available()
INTERPRET = {"TRITON_INTERPRET": "1", "PYTHONPATH": str(Path(__file__).with_name("trial_site"))}
KERNEL_DEVICE = "cuda" if HAS_CUDA else "cpu"

BACKENDS = {
    "cpu": {"backend": "cpu"},
    "torch": {"backend": "torch", "device": "cpu"},
    "mlx": {"backend": "mlx"},  # on Metal, if there is one
}
TRITON = {"backend": "torch", "device": KERNEL_DEVICE}
if HAS_CUDA:  # the interpreter is too slow for all tests, so it takes only those that ask for it
    BACKENDS["triton"] = TRITON
    BACKENDS["cuda"] = {"backend": "torch", "device": "cuda", "kernels": False}


def flags_for(on):
    if on == "mlx" and not HAS_MLX:
        pytest.skip("MLX is not installed")
    if on == "triton" and not HAS_TRITON:
        pytest.skip("Triton is not installed")
    return TRITON if on == "triton" else BACKENDS[on]


def environment_for(on):
    interprets = on == "triton" and not HAS_CUDA
    return mock.patch.dict(os.environ, INTERPRET) if interprets else nullcontext()


if HAS_TRITON and not HAS_CUDA:
    with environment_for("triton"):
        import_interpreted_kernels()
