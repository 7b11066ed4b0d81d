"""Weights that load apart from their model: a vision tower, or an MTP head."""

from collections.abc import Sequence
from pathlib import Path

from backends.checkpoint.config import Config
from backends.checkpoint.quantisation.kernel_formats import in_kernel_formats
from backends.checkpoint.tensors import Tensors
from backends.loader import on_cpu
from backends.ops.protocol import Device
from backends.protocol import LoadError


def prepare_part(
    device: Device, paths: Sequence[Path], config: Config, tensors: Tensors, free_bytes: int
) -> tuple[Device, Tensors]:
    """The device to load it on, and its tensors as that device takes them."""
    if not device.info.name.startswith("mlx"):
        tensors = in_kernel_formats(tensors)
    size = _loaded_bytes(device, tensors)
    if size > free_bytes:
        raise LoadError(
            f"its weights need {size / 1e9:.3g} GB, and {free_bytes / 1e9:.3g} GB is available. "
            "Lower --cache-memory, or serve fewer models"
        )
    return on_cpu.device_for_part(device, paths, config, tensors), tensors


def _loaded_bytes(device: Device, tensors: Tensors) -> int:
    info = device.info
    if info.name == "cpu":
        return sum(tensor.packed_bytes() for tensor in tensors.values())
    float_bytes = 4 if info.dtype == "float32" else 2
    if info.name.endswith("expanded"):
        return tensors.parameter_count() * float_bytes
    return sum(tensor.packed_bytes(float_bytes) for tensor in tensors.values())
