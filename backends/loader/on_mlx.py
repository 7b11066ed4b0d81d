"""Loads a checkpoint on MLX: as one of our families, or else through mlx-lm or transformers."""

import logging
from math import prod

from backends.checkpoint.checkpoint import Checkpoint
from backends.checkpoint.quantisation.formats import QUANTS
from backends.checkpoint.quantisation.mlx_affine import AffineTensor
from backends.checkpoint.tensors import Tensor
from backends.loader import on_torch
from backends.loader.families import build_runner, is_encoder_decoder, overflows_float16
from backends.models.registry import find_family
from backends.protocol import Backend
from backends.system.hardware import Hardware

log = logging.getLogger(__name__)


def load(checkpoint: Checkpoint, hardware: Hardware) -> Backend:
    from backends.mlx.device import MlxDevice

    dtype = hardware.dtype or _default_dtype(checkpoint, hardware)
    if find_family(checkpoint.config):
        return build_runner(checkpoint, MlxDevice(hardware.device, dtype))

    if checkpoint.has_standard_weights and not is_encoder_decoder(checkpoint):
        from backends.fallback.mlx_lm_model import MlxLmModel

        try:
            return MlxLmModel(checkpoint, hardware.device, dtype)
        except (ValueError, TypeError) as fault:  # it lacks the family, or this form of it
            cause = str(fault).partition("\n")[0]
            log.warning("mlx-lm cannot load %s (%s); trying transformers", checkpoint.name, cause)
    return on_torch.load(checkpoint, hardware)


def weight_bytes(checkpoint: Checkpoint, hardware: Hardware) -> int:
    in_float32 = hardware.dtype == "float32" or (not hardware.dtype and hardware.device == "cpu")

    def bits(tensor: Tensor) -> float:
        if isinstance(tensor, AffineTensor):
            return tensor.bits + 2
        if tensor.quantised:
            return QUANTS[tensor.format].bits + 2
        return 32 if in_float32 else 16

    return int(sum(prod(t.shape) * bits(t) for t in checkpoint.tensors.values()) / 8)


def _default_dtype(checkpoint: Checkpoint, hardware: Hardware) -> str:
    if hardware.device == "cpu":
        return "float32"
    formats = {tensor.format for tensor in checkpoint.tensors.values()}
    stored_as_half = "float16" in formats and "bfloat16" not in formats
    return "float16" if stored_as_half and not overflows_float16(checkpoint) else "bfloat16"
