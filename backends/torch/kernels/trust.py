"""Whether the kernels may run here. This module works without Triton."""

import ctypes
import os
import shutil
import sysconfig
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import torch

from backends.system.kernel_trial import trial_fault

MIN_CAPABILITY = (8, 0)  # older cards lack bfloat16, and Triton does not use their tensor cores


def wants_kernels(device: str) -> bool:
    """On a CPU, Triton's own variable asks for its interpreter."""
    kind = torch.device(device).type
    return kind == "cuda" or (kind == "cpu" and _interprets())


def kernel_fault(device: str, dtype: str) -> str | None:
    """Why they may not, if they may not. The first call for a card runs the trial."""
    if fault := support_fault(device):
        return fault
    trial = "backends.torch.kernels.trial"
    sources = Path(__file__).parents[1]
    return trial_fault(trial, [device, dtype], sources=sources, versions=versions(device).values())


def support_fault(device: str) -> str | None:
    if not find_spec("triton"):
        return "Triton is not installed (torch brings it on Linux only)"
    if torch.device(device).type == "cpu":
        return None
    return _card_fault(device) or _toolchain_fault()


def versions(device: str) -> dict[str, str]:
    """A verdict holds for these."""
    found = {"torch": str(torch.__version__)}
    if find_spec("triton"):
        found["triton"] = import_module("triton").__version__
    if torch.device(device).type == "cuda":
        found["card"] = torch.cuda.get_device_name(device)
        found["driver"] = _driver_version()
    return found


def _card_fault(device: str) -> str | None:
    if _interprets():
        return "TRITON_INTERPRET is set, and the interpreter needs --device cpu"
    if torch.version.hip:
        return "they are written for NVIDIA cards"
    major, minor = torch.cuda.get_device_capability(device)
    if (major, minor) < MIN_CAPABILITY:
        return f"they need compute capability 8.0, and this card has {major}.{minor}"
    return None


def _toolchain_fault() -> str | None:
    """Triton builds its launcher on the user's machine."""
    compilers = [os.environ["CC"]] if os.environ.get("CC") else ["gcc", "clang"]
    if not any(map(shutil.which, compilers)):
        return f"Triton needs a C compiler, and {' or '.join(compilers)} is not installed"
    header = Path(sysconfig.get_path("include"), "Python.h")
    if not header.exists():
        return f"Triton needs {header}, which the package python3-dev has"
    return None


def _interprets() -> bool:
    return os.environ.get("TRITON_INTERPRET", "").lower() in ("1", "true", "on", "yes", "y")


def _driver_version() -> str:
    """Under WSL, only the version of CUDA that it supports can be read."""
    details = Path("/proc/driver/nvidia/version")
    if details.exists():
        return details.read_text().partition("\n")[0]
    cuda_version = ctypes.c_int()
    ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(cuda_version))
    return str(cuda_version.value)
