"""Loads a checkpoint on torch: as one of our families, or else through transformers."""

from backends.checkpoint.checkpoint import Checkpoint
from backends.loader.families import build_runner, overflows_float16
from backends.models.registry import find_family
from backends.protocol import Backend
from backends.system.hardware import Hardware


def load(checkpoint: Checkpoint, hardware: Hardware) -> Backend:
    import torch

    from backends.torch.device import TorchDevice
    from backends.torch.probe import default_dtype

    torch.set_num_threads(hardware.threads)
    device = device_of(hardware)
    dtype = hardware.dtype or default_dtype(device, needs_range=overflows_float16(checkpoint))
    if find_family(checkpoint.config):
        return build_runner(checkpoint, TorchDevice(device, dtype))
    from backends.fallback.transformers_model import TransformersModel

    return TransformersModel(checkpoint, device, dtype)


def weight_bytes(checkpoint: Checkpoint, hardware: Hardware) -> int:
    in_float32 = hardware.dtype == "float32" or (not hardware.dtype and hardware.device == "cpu")
    float_bytes = 4 if in_float32 else 2
    return sum(tensor.packed_bytes(float_bytes) for tensor in checkpoint.tensors.values())


def device_of(hardware: Hardware) -> str:
    return hardware.device if hardware.kind == "torch" else "cpu"
