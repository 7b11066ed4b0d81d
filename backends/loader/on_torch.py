"""Loads a checkpoint on torch: on our kernels, on plain ops, or else through transformers."""

import logging

from backends.checkpoint.checkpoint import Checkpoint
from backends.loader.families import build_runner, overflows_float16
from backends.loader.warm_up import warm_up
from backends.models.registry import find_family
from backends.protocol import Backend
from backends.system.hardware import Hardware

log = logging.getLogger(__name__)


def load(checkpoint: Checkpoint, hardware: Hardware) -> Backend:
    from backends.torch.probe import prepare

    prepare(hardware.threads)
    device = device_of(hardware)
    dtype = _dtype(checkpoint, hardware)
    if not find_family(checkpoint.config):
        from backends.fallback.transformers_model import TransformersModel

        return TransformersModel(checkpoint, device, dtype)
    if _tries_kernels(checkpoint, hardware):
        loaded = _load_on_kernels(checkpoint, device, dtype)
        if not isinstance(loaded, str):
            return loaded
        log.warning("%s runs on plain torch, without the kernels: %s", checkpoint.name, loaded)
    return _load_plain(checkpoint, hardware)


def weight_bytes(checkpoint: Checkpoint, hardware: Hardware) -> int:
    from backends.torch.kernels.trust import kernel_fault

    float_bytes = _float_bytes(checkpoint, hardware)
    packed = sum(tensor.packed_bytes(float_bytes) for tensor in checkpoint.tensors.values())
    if not _can_expand(checkpoint, hardware):
        return packed
    dtype = _dtype(checkpoint, hardware)
    if _tries_kernels(checkpoint, hardware) and not kernel_fault(hardware.device, dtype):
        return packed
    return _expanded_bytes(checkpoint, hardware)


def device_of(hardware: Hardware) -> str:
    return hardware.device if hardware.kind == "torch" else "cpu"


def _load_on_kernels(checkpoint: Checkpoint, device: str, dtype: str) -> Backend | str:
    """The backend, or the reason that there is none."""
    from backends.torch.kernels.trust import kernel_fault

    if fault := kernel_fault(device, dtype):
        return fault
    from triton import TritonError

    from backends.torch.kernels.device import TritonDevice

    backend = build_runner(checkpoint, TritonDevice.on(device, dtype))
    try:
        if device != "cpu":  # the interpreter compiles nothing
            warm_up(backend)
    except TritonError as fault:
        cause = str(fault).strip().splitlines()[-1]
        return f"they cannot be compiled for its shapes ({cause})"
    return backend


def _load_plain(checkpoint: Checkpoint, hardware: Hardware) -> Backend:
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
    return build_runner(checkpoint, device)


def _tries_kernels(checkpoint: Checkpoint, hardware: Hardware) -> bool:
    from backends.torch.kernels.trust import wants_kernels

    allowed = hardware.kind == "torch" and hardware.kernels
    return allowed and wants_kernels(hardware.device) and bool(find_family(checkpoint.config))


def _can_expand(checkpoint: Checkpoint, hardware: Hardware) -> bool:
    fits = _expanded_bytes(checkpoint, hardware) <= hardware.max_expanded_bytes
    return checkpoint.tensors.quantised and fits


def _expanded_bytes(checkpoint: Checkpoint, hardware: Hardware) -> int:
    return checkpoint.tensors.parameter_count() * _float_bytes(checkpoint, hardware)


def _float_bytes(checkpoint: Checkpoint, hardware: Hardware) -> int:
    return 4 if _dtype(checkpoint, hardware) == "float32" else 2


def _dtype(checkpoint: Checkpoint, hardware: Hardware) -> str:
    from backends.torch.probe import default_dtype

    needs_range = overflows_float16(checkpoint)
    return hardware.dtype or default_dtype(device_of(hardware), needs_range=needs_range)
