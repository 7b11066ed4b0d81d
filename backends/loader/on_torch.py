"""Loads a checkpoint on torch: on our kernels, on plain ops, or else through transformers."""

import logging
from collections.abc import Callable
from typing import TypeVar

from backends.checkpoint.checkpoint import Checkpoint
from backends.loader.families import build_runner, is_ours, overflows_float16
from backends.loader.warm_up import warm_up
from backends.models.registry import find_family
from backends.ops.protocol import Device, erase_device_types
from backends.protocol import Backend
from backends.system.hardware import Hardware

log = logging.getLogger(__name__)

Loaded = TypeVar("Loaded")
Build = Callable[[Checkpoint, Device], Loaded]


class _KernelFault(Exception):  # noqa: N818
    """Why a model cannot have the kernels."""


def load(checkpoint: Checkpoint, hardware: Hardware) -> Backend:
    if find_family(checkpoint.config):
        return load_ours(checkpoint, hardware, build_runner, warm_up)
    from backends.fallback.transformers_model import TransformersModel
    from backends.torch.probe import prepare

    prepare(hardware.threads)
    return TransformersModel(checkpoint, device_of(hardware), _dtype(checkpoint, hardware))


def load_ours(
    checkpoint: Checkpoint, hardware: Hardware, build: Build[Loaded], warm: Callable[[Loaded], None]
) -> Loaded:
    """`warm` has the kernels compiled for what `build` made."""
    from backends.torch.probe import prepare

    prepare(hardware.threads)
    if _tries_kernels(checkpoint, hardware):
        try:
            return _load_on_kernels(checkpoint, hardware, build, warm)
        except _KernelFault as fault:
            log.warning(
                "%s runs on plain torch, without the kernels: %s", checkpoint.name, str(fault)
            )
    return build(checkpoint, _plain_device(checkpoint, hardware))


def weight_bytes(checkpoint: Checkpoint, hardware: Hardware) -> int:
    """It is quick, so it takes for granted that the kernels will pass their trial."""
    from backends.torch.kernels.trust import support_fault

    on_kernels = _tries_kernels(checkpoint, hardware) and not support_fault(hardware.device)
    if not on_kernels and _can_expand(checkpoint, hardware):
        return _expanded_bytes(checkpoint, hardware)
    return _packed_bytes(checkpoint, hardware)


def device_of(hardware: Hardware) -> str:
    return hardware.device if hardware.kind == "torch" else "cpu"


def _load_on_kernels(
    checkpoint: Checkpoint, hardware: Hardware, build: Build[Loaded], warm: Callable[[Loaded], None]
) -> Loaded:
    from backends.torch.kernels.trust import kernel_fault

    device = device_of(hardware)
    dtype = _dtype(checkpoint, hardware)
    if fault := kernel_fault(device, dtype):
        raise _KernelFault(fault)
    from backends.torch.kernels.device import TritonDevice

    loaded = build(checkpoint, erase_device_types(TritonDevice.on(device, dtype)))
    try:
        if _compiles(device):
            warm(loaded)
    except MemoryError:
        raise
    except Exception as fault:  # Triton's compiler raises many kinds
        cause = str(fault).strip().rpartition("\n")[2] or repr(fault)
        raise _KernelFault(f"they could not be compiled for it ({cause})") from None
    return loaded


def _compiles(device: str) -> bool:
    """The interpreter does not."""
    return not device.startswith("cpu")


def _plain_device(checkpoint: Checkpoint, hardware: Hardware) -> Device:
    from backends.torch.device import TorchDevice

    expand = _can_expand(checkpoint, hardware)
    if checkpoint.tensors.quantised:
        size = f"{_expanded_bytes(checkpoint, hardware) / 1e9:.3g} GB"
        if expand:
            log.info("%s has its weights expanded to %s", checkpoint.name, size)
        else:
            message = "%s has no room to expand its weights to %s, so each step does it, slowly"
            log.warning(message, checkpoint.name, size)
    device = TorchDevice(device_of(hardware), _dtype(checkpoint, hardware), expand=expand)
    return erase_device_types(device)


def _tries_kernels(checkpoint: Checkpoint, hardware: Hardware) -> bool:
    from backends.torch.kernels.trust import wants_kernels

    allowed = hardware.kind == "torch" and hardware.kernels
    return allowed and wants_kernels(hardware.device) and is_ours(checkpoint)


def _can_expand(checkpoint: Checkpoint, hardware: Hardware) -> bool:
    if not checkpoint.tensors.quantised:
        return False
    expanded = _expanded_bytes(checkpoint, hardware)
    has_share = expanded - _packed_bytes(checkpoint, hardware) <= hardware.spare_bytes
    return has_share and expanded <= hardware.expansion_memory()


def _packed_bytes(checkpoint: Checkpoint, hardware: Hardware) -> int:
    float_bytes = _float_bytes(checkpoint, hardware)
    return sum(tensor.packed_bytes(float_bytes) for tensor in checkpoint.tensors.values())


def _expanded_bytes(checkpoint: Checkpoint, hardware: Hardware) -> int:
    return checkpoint.tensors.parameter_count() * _float_bytes(checkpoint, hardware)


def _float_bytes(checkpoint: Checkpoint, hardware: Hardware) -> int:
    return 4 if _dtype(checkpoint, hardware) == "float32" else 2


def _dtype(checkpoint: Checkpoint, hardware: Hardware) -> str:
    from backends.torch.probe import default_dtype

    needs_range = overflows_float16(checkpoint)
    return hardware.dtype or default_dtype(device_of(hardware), needs_range=needs_range)
