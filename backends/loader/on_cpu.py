"""Loads a checkpoint for the CPU kernels."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from backends.checkpoint.checkpoint import Checkpoint, identity_of
from backends.checkpoint.config import Config
from backends.checkpoint.tensors import Tensors
from backends.loader.families import build_runner, is_encoder_decoder
from backends.ops.protocol import Device, erase_device_types
from backends.protocol import Backend
from backends.system.hardware import Hardware

if TYPE_CHECKING:
    from backends.cpu.page_format import CacheType

# Packed weights are kept on disk if the files are this large, unless they are many gigabytes of
# floats, which pack quickly for their size.
MIN_CACHED_WEIGHT_BYTES = 2**24
MAX_CACHED_FLOAT_BYTES = 2**31


def load(checkpoint: Checkpoint, hardware: Hardware) -> Backend:
    return build_runner(checkpoint, new_device(checkpoint, hardware))


def new_device(checkpoint: Checkpoint, hardware: Hardware) -> Device:
    from backends.cpu.device import CpuDevice

    quantised = checkpoint.tensors.quantised
    size = sum(path.stat().st_size for path in checkpoint.weight_files)
    worth_keeping = size > MIN_CACHED_WEIGHT_BYTES and (quantised or size < MAX_CACHED_FLOAT_BYTES)
    identity = f"{checkpoint.kind} {checkpoint.identity}" if worth_keeping else None
    cache_type = _cache_type(checkpoint, hardware)
    return erase_device_types(CpuDevice(hardware.threads, cache_type=cache_type, identity=identity))


def _cache_type(checkpoint: Checkpoint, hardware: Hardware) -> "CacheType":
    if is_encoder_decoder(checkpoint) or checkpoint.is_embedder:
        return "float32"
    if hardware.quantised_cache:
        return "q8"
    # Quantised weights already lose more precision than a float16 cache does.
    return "float16" if checkpoint.tensors.quantised else "float32"


def device_for_part(
    device: Device, paths: Sequence[Path], config: Config, tensors: Tensors
) -> Device:
    """Packed weights are found by their order of loading, so each load needs a fresh count."""
    from backends.cpu.device import CpuDevice

    if not isinstance(device, CpuDevice):
        return device
    size = sum(tensor.packed_bytes() for tensor in tensors.values())
    identity = None
    if size > MIN_CACHED_WEIGHT_BYTES:
        identity = f"part {identity_of(paths, config, tensors)}"
    return erase_device_types(device.for_other_weights(identity))


def weight_bytes(checkpoint: Checkpoint) -> int:
    return sum(tensor.packed_bytes() for tensor in checkpoint.tensors.values())
