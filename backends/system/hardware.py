"""Chooses a backend for this machine, and says why. A library is imported only to be used."""

import ctypes
import gc
import platform
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Literal

from backends.protocol import LoadError
from backends.system.resources import available_memory, usable_cores

Kind = Literal["mlx", "torch", "cpu"]
Dtype = Literal["float32", "bfloat16", "float16"]


@dataclass(frozen=True)
class Hardware:
    threads: int
    kind: Kind = "cpu"
    device: str = "cpu"
    dtype: Dtype | None = None  # None leaves it to the device and the model
    reason: str = ""
    kernels: bool = True  # whether our GPU kernels may be tried
    spare_bytes: int = 0  # what one quantised model may grow by, if it is faster expanded
    quantised_cache: bool = False  # keys and values in 8 bits, on the CPU kernels

    def free_memory(self) -> int:
        """Free bytes on the device that holds the weights."""
        return self._free_device_memory() or available_memory()

    def memory_warning(self, weight_bytes: int) -> str | None:
        """On a Mac, `available` leaves out what can be compressed, so it is no reason to refuse."""
        available = available_memory()
        if self.device != "metal" or weight_bytes <= available:
            return None
        return (
            f"its weights need {weight_bytes / 1e9:.3g} GB, and only {available / 1e9:.3g} GB is "
            "available now, so macOS may compress or swap other programs"
        )

    def model_memory(self) -> int:
        """Bytes for the weights of the models that load on demand."""
        if self.device == "metal":  # its working set already leaves room for other programs
            return self.free_memory() * 2 // 3
        return self.free_memory() // 2

    def expansion_memory(self) -> int:
        """Bytes that quantised weights may be expanded to, which still leaves some for a cache."""
        share = 0.8 if self.device.startswith("cuda") else 0.4
        return int(self.free_memory() * share)

    def cache_memory(self, set_aside: int = 0) -> int:
        """Bytes for the KV cache, after `set_aside` is kept for models yet to be loaded."""
        share = 0.8 if self.device.startswith("cuda") else 0.5  # the host has other work
        return int(max(self.free_memory() - set_aside, 0) * share)

    def release_memory(self) -> None:
        """Hands what an unloaded model took back to the system."""
        gc.unfreeze()  # `serve` freezes what it has loaded
        gc.collect()
        if self.device.startswith("cuda"):
            sys.modules["torch"].cuda.empty_cache()
        if self.kind == "mlx":
            sys.modules["mlx.core"].clear_cache()
        if platform.libc_ver()[0] == "glibc":
            ctypes.CDLL(None).malloc_trim(0)

    def _free_device_memory(self) -> int | None:
        if self.kind == "torch":
            from backends.torch.probe import free_memory

            return free_memory(self.device)
        if self.kind == "mlx":
            from backends.mlx import probe

            return probe.free_memory()
        return None


def _under_rosetta() -> bool:
    if sys.platform != "darwin":
        return False
    answer = subprocess.run(
        ["sysctl", "-in", "sysctl.proc_translated"], capture_output=True, check=False
    )
    return answer.stdout.strip() == b"1"


@dataclass(frozen=True)
class SystemInfo:
    """What can be seen of a machine without importing a tensor library."""

    apple_silicon: bool = field(
        default_factory=lambda: sys.platform == "darwin" and platform.machine() == "arm64"
    )
    rosetta: bool = field(default_factory=_under_rosetta)
    nvidia: bool = field(default_factory=lambda: shutil.which("nvidia-smi") is not None)
    has_mlx: bool = field(default_factory=lambda: all(map(find_spec, ("mlx", "mlx_lm"))))
    has_torch: bool = field(default_factory=lambda: find_spec("torch") is not None)


@dataclass(frozen=True)
class HardwareOptions:
    backend: Kind | Literal["auto"] = "auto"
    device: str | None = None
    dtype: Dtype | None = None
    threads: int | None = None
    wire_memory: bool = False
    kernels: bool = True


def choose_hardware(options: HardwareOptions, system: SystemInfo | None = None) -> Hardware:
    system = system or SystemInfo()
    if options.device and options.backend not in ("auto", "torch"):
        raise LoadError(f"--device is for the torch backend, not for {options.backend}")
    kind, reason = _choose_backend(options, system)

    device = "cpu"
    if kind == "mlx":
        device = _mlx_device(options, system)
    elif kind == "torch":
        device, remark = _torch_device(options, system)
        reason += remark
    elif options.dtype not in (None, "float32"):
        raise LoadError(
            f"The CPU kernels compute in float32; --dtype {options.dtype} needs mlx or torch"
        )
    threads = options.threads or usable_cores()
    return Hardware(threads, kind, device, options.dtype, reason, options.kernels)


def _choose_backend(options: HardwareOptions, system: SystemInfo) -> tuple[Kind, str]:
    """A backend, and the reason for it."""
    if options.backend != "auto":
        return options.backend, "as asked"
    if options.device:
        return "torch", "as --device asks"
    if system.apple_silicon:
        if system.has_mlx:
            return "mlx", "this is Apple Silicon"
        return "cpu", "this is Apple Silicon, but MLX is missing: pip install mlx mlx-lm"
    if system.rosetta:
        return "cpu", "this Python runs under Rosetta, where MLX cannot; install an arm64 Python"
    if not system.nvidia:
        return "cpu", "there is no Apple GPU and no NVIDIA card"
    if fault := _cuda_fault(system):
        return "cpu", f"there is an NVIDIA driver, but {fault}"
    return "torch", "CUDA works"


def _cuda_fault(system: SystemInfo) -> str | None:
    if not system.has_torch:
        return "torch is missing: pip install torch"
    import torch

    from backends.torch.probe import device_fault

    if torch.version.cuda is None and torch.version.hip is None:
        return "this torch is a CPU-only build; pytorch.org has the install line for CUDA"
    if fault := device_fault("cuda"):
        return f"CUDA does not work ({fault})"
    return None


def _torch_device(options: HardwareOptions, system: SystemInfo) -> tuple[str, str]:
    if not system.has_torch:
        raise LoadError("The torch backend is not installed: pip install torch")
    from backends.torch.probe import device_fault

    if options.device:
        if fault := device_fault(options.device):
            raise LoadError(f"torch cannot use --device {options.device}: {fault}")
        return options.device, ""
    if fault := _cuda_fault(system):
        return "cpu", f", on the CPU: {fault}"
    return "cuda", ""


def _mlx_device(options: HardwareOptions, system: SystemInfo) -> str:
    if not system.has_mlx:
        package = "mlx" if system.apple_silicon else "'mlx[cpu]'"
        raise LoadError(f"The MLX backend is not installed: pip install {package} mlx-lm")
    from backends.mlx.probe import prepare

    return prepare(wire_memory=options.wire_memory)
