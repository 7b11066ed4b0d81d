"""Puts a checkpoint on the chosen hardware: as one of our families, or else on the fallback.

Each device's library is imported only when it is used.
"""

import logging
from dataclasses import replace

from backends.checkpoint.checkpoint import Checkpoint
from backends.checkpoint.quantisation.kernel_formats import in_kernel_formats, widened_formats
from backends.checkpoint.quantisation.packings import DECODED_FROM, refuse_packed
from backends.fallback.model import refuse_stateful
from backends.loader import on_cpu, on_mlx, on_torch
from backends.loader.families import is_encoder_decoder
from backends.loader.load_embedder import embedder_bytes
from backends.models.registry import find_family
from backends.protocol import Backend, LoadError
from backends.system.hardware import Hardware

log = logging.getLogger(__name__)


def load_backend(checkpoint: Checkpoint, hardware: Hardware) -> Backend:
    config = checkpoint.config
    if not find_family(config):
        refuse_stateful(config)
    if hardware.dtype == "float16" and is_encoder_decoder(checkpoint):
        raise LoadError("encoder-decoders overflow in float16; use bfloat16 or float32")
    if DECODED_FROM in config and any(t.format == "q8_0" for t in checkpoint.tensors.values()):
        message = "%s: no kernel takes its FP8 or act-order weights, so they are rounded to Q8_0"
        log.warning(message, checkpoint.name)
    if hardware.kind == "mlx":
        return on_mlx.load(checkpoint, hardware)
    refuse_packed(config)
    if widened := widened_formats(checkpoint.tensors):
        log.warning("%s: its %s tensors are widened in memory", checkpoint.name, ", ".join(widened))
    checkpoint = _in_kernel_formats(checkpoint)
    if _runs_on_cpu_kernels(checkpoint, hardware):
        return on_cpu.load(checkpoint, hardware)
    return on_torch.load(checkpoint, hardware)


def weight_bytes(checkpoint: Checkpoint, hardware: Hardware) -> int:
    """About what the weights take once they are loaded."""
    if checkpoint.is_embedder:
        return embedder_bytes(checkpoint, hardware)
    if hardware.kind == "mlx":
        return on_mlx.weight_bytes(checkpoint, hardware)
    checkpoint = _in_kernel_formats(checkpoint)
    if _runs_on_cpu_kernels(checkpoint, hardware):
        return on_cpu.weight_bytes(checkpoint)
    return on_torch.weight_bytes(checkpoint, hardware)


def quantised_cache_refusal(checkpoint: Checkpoint, hardware: Hardware) -> str | None:
    if checkpoint.is_embedder:
        return "it keeps no cache"
    if not _runs_on_cpu_kernels(checkpoint, hardware):
        return "only the CPU kernels have an 8-bit cache, and it does not run on them"
    if is_encoder_decoder(checkpoint):
        return "only a decoder's cache can have 8 bits"
    return None


def _in_kernel_formats(checkpoint: Checkpoint) -> Checkpoint:
    return replace(checkpoint, tensors=in_kernel_formats(checkpoint.tensors))


def _runs_on_cpu_kernels(checkpoint: Checkpoint, hardware: Hardware) -> bool:
    """They compute in float32 only, so torch takes a model whose own settings name another type."""
    suitable = hardware.kind == "cpu" and hardware.dtype in (None, "float32")
    return suitable and find_family(checkpoint.config) is not None
