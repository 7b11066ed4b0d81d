"""Loads a checkpoint on MLX: as one of our families, or else through mlx-lm or transformers."""

import logging
from dataclasses import replace

from backends.checkpoint.checkpoint import Checkpoint
from backends.checkpoint.quantisation.packings import refuse_packed
from backends.fallback.requirements import mlx_lm_reads
from backends.loader import on_torch
from backends.loader.families import build_runner, overflows_float16
from backends.models.registry import find_family
from backends.ops.protocol import Device, erase_device_types
from backends.protocol import Backend
from backends.system.hardware import Hardware

log = logging.getLogger(__name__)


def load(checkpoint: Checkpoint, hardware: Hardware) -> Backend:
    if find_family(checkpoint.config):
        return build_runner(checkpoint, new_device(checkpoint, hardware))

    dtype = hardware.dtype or _default_dtype(checkpoint, hardware)
    if _suits_mlx_lm(checkpoint):
        from backends.fallback.mlx_lm_model import MlxLmModel

        try:
            return MlxLmModel(checkpoint, hardware.device, dtype)
        except (ValueError, TypeError) as fault:  # it lacks the family, or this form of it
            cause = str(fault).partition("\n")[0]
            log.warning("mlx-lm cannot load %s (%s); trying transformers", checkpoint.name, cause)
    refuse_packed(checkpoint.config)
    return on_torch.load(checkpoint, hardware)


def new_device(checkpoint: Checkpoint, hardware: Hardware) -> Device:
    from backends.mlx.device import MlxDevice
    from backends.mlx.kernels.trust import trusted_kernels

    dtype = hardware.dtype or _default_dtype(checkpoint, hardware)
    return erase_device_types(MlxDevice(hardware.device, dtype, trusted_kernels(hardware, dtype)))


def weight_bytes(checkpoint: Checkpoint, hardware: Hardware) -> int:
    from backends.mlx.footprint import encoder_bytes, family_bytes, mlx_lm_bytes

    dtype = hardware.dtype or _default_dtype(checkpoint, hardware)
    if checkpoint.is_embedder:
        return encoder_bytes(checkpoint, dtype)
    if family := find_family(checkpoint.config):
        return family_bytes(checkpoint, family, dtype)
    if _suits_mlx_lm(checkpoint):
        return mlx_lm_bytes(checkpoint, dtype)
    return on_torch.weight_bytes(checkpoint, replace(hardware, kind="torch", device="cpu"))


def _suits_mlx_lm(checkpoint: Checkpoint) -> bool:
    weights = checkpoint.weight_files[0]
    return checkpoint.has_standard_weights and mlx_lm_reads(checkpoint.config, weights)


def _default_dtype(checkpoint: Checkpoint, hardware: Hardware) -> str:
    if hardware.device == "cpu":
        return "float32"
    formats = {tensor.format for tensor in checkpoint.tensors.values()}
    stored_as_half = "float16" in formats and "bfloat16" not in formats
    return "float16" if stored_as_half and not overflows_float16(checkpoint) else "bfloat16"
