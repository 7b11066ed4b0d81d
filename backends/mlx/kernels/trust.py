"""Decides whether a model may use the kernels."""

import logging
import platform
from importlib.metadata import version
from pathlib import Path

import mlx.core as mx

from backends.mlx.kernels.launch import Kernels
from backends.system.hardware import Hardware
from backends.system.kernel_trial import trial_fault

log = logging.getLogger(__name__)


def trusted_kernels(hardware: Hardware, dtype: str) -> Kernels | None:
    """None leaves the model to MLX's stock ops."""
    if hardware.device != "metal" or not hardware.kernels:
        return None
    # The trial runs whole passes, so all of the backend is its source.
    sources = Path(__file__).parents[1]
    fault = trial_fault(
        "backends.mlx.kernels.trial", [dtype], sources=sources, versions=_versions()
    )
    if fault:
        log.warning("Using MLX's stock ops instead of our Metal kernels: %s", fault)
        return None
    return Kernels()


def _versions() -> list[str]:
    """Metal's compiler and driver come with macOS."""
    return [str(mx.device_info()["device_name"]), platform.platform(), version("mlx")]
