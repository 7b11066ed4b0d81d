"""Puts a checkpoint on the chosen hardware: on our own architectures if they fit it."""

import logging
from math import prod
from typing import Any

from backends.checkpoint.checkpoint import Checkpoint
from backends.checkpoint.quantisation.formats import QUANTS
from backends.checkpoint.tensors import Tensor
from backends.fallback.backend import refuse_stateful
from backends.models.decoder import Decoder
from backends.models.decoder_config import decoder_config, fits_decoder
from backends.models.t5 import T5
from backends.models.t5_config import fits_t5, t5_config
from backends.ops.protocol import Device
from backends.protocol import Backend, Embedder, LoadError
from backends.system.hardware import Hardware

log = logging.getLogger(__name__)

# Packed weights are kept on disk if the files are this large, unless they are many gigabytes of
# floats, which pack quickly for their size.
SLOW_TO_PACK, CHEAP_TO_KEEP = 2**24, 2**31


def load_backend(checkpoint: Checkpoint, hardware: Hardware) -> Backend[Any]:
    config = checkpoint.config
    refuse_stateful(config)
    if hardware.dtype == "float16" and _needs_range(checkpoint):
        raise LoadError("encoder-decoders overflow in float16; use bfloat16 or float32")
    if hardware.kind == "mlx":
        return _on_mlx(checkpoint, hardware)
    if method := config.get("quantization_config") or config.get("quantization"):
        name = method.get("quant_method", "MLX")
        raise LoadError(f"its weights are quantised with {name}, which only --backend mlx may run")
    if hardware.kind == "torch" or not _is_ours(checkpoint):
        return _on_torch(checkpoint, hardware)

    if hardware.dtype not in (None, "float32"):
        raise LoadError(f"the CPU kernels compute in float32; {hardware.dtype} needs mlx or torch")
    from backends.cpu.device import CpuDevice

    # Beside the rounding of the weights, that of a 16-bit cache is lost.
    half_cache = checkpoint.tensors.quantised and not _needs_range(checkpoint)
    size = sum(path.stat().st_size for path in checkpoint.weight_files)
    worth_keeping = size > SLOW_TO_PACK and (checkpoint.tensors.quantised or size < CHEAP_TO_KEEP)
    identity = checkpoint.identity if worth_keeping else None
    return build(checkpoint, CpuDevice(hardware.threads, half_cache=half_cache, identity=identity))


def load_embedder(checkpoint: Checkpoint, hardware: Hardware) -> Embedder:
    from backends.fallback.embedder import SentenceEmbedder

    return SentenceEmbedder(checkpoint, hardware.device if hardware.kind == "torch" else "cpu")


def weight_bytes(checkpoint: Checkpoint, hardware: Hardware) -> int:
    """About what the weights take once they are loaded."""
    as_stored = hardware.kind == "cpu" and _is_ours(checkpoint)
    wide = (hardware.dtype or ("float32" if hardware.device == "cpu" else "")) == "float32"

    def bits(tensor: Tensor) -> float:
        if tensor.quantised:
            stored = (
                QUANTS[tensor.format].bits
                if tensor.format in QUANTS
                else getattr(tensor, "bits", 8)
            )
            return stored + (2 if hardware.kind == "mlx" else 0.6)
        return 32 if (tensor.format == "float32" if as_stored else wide) else 16

    return int(sum(prod(t.shape) * bits(t) for t in checkpoint.tensors.values()) / 8)


def build(checkpoint: Checkpoint, device: Device) -> Backend[Any]:
    if fits_t5(checkpoint.config):
        return T5(device, t5_config(checkpoint.config), checkpoint.tensors)
    return Decoder(device, decoder_config(checkpoint.config), checkpoint.tensors)


def _is_ours(checkpoint: Checkpoint) -> bool:
    config = checkpoint.config
    packing = config.get("quantization") or config.get("quantization_config") or {}
    readable = "quant_method" not in packing and packing.get("mode", "affine") == "affine"
    return readable and (fits_t5(config) or fits_decoder(config))


def _needs_range(checkpoint: Checkpoint) -> bool:
    return fits_t5(checkpoint.config) or bool(checkpoint.config.get("is_encoder_decoder"))


def _on_torch(checkpoint: Checkpoint, hardware: Hardware) -> Backend[Any]:
    import torch

    from backends.torch.device import TorchBackend, TorchDevice
    from backends.torch.probe import default_dtype

    torch.set_num_threads(hardware.threads)
    device = hardware.device if hardware.kind == "torch" else "cpu"
    dtype = hardware.dtype or default_dtype(device, needs_range=_needs_range(checkpoint))
    if _is_ours(checkpoint):
        return TorchBackend(build(checkpoint, TorchDevice(device, dtype)))
    from backends.fallback.transformers_model import TransformersModel

    return TorchBackend(TransformersModel(checkpoint, device, dtype))


def _on_mlx(checkpoint: Checkpoint, hardware: Hardware) -> Backend[Any]:
    from backends.mlx.device import MlxDevice
    from backends.mlx.lookahead import Lookahead

    formats = {tensor.format for tensor in checkpoint.tensors.values()}
    keeps_half = "float16" in formats and "bfloat16" not in formats and not _needs_range(checkpoint)
    on_gpu = "float16" if keeps_half else "bfloat16"
    dtype = hardware.dtype or ("float32" if hardware.device == "cpu" else on_gpu)
    if _is_ours(checkpoint):
        return Lookahead(build(checkpoint, MlxDevice(hardware.device, dtype)))

    if checkpoint.has_standard_weights and not _needs_range(checkpoint):
        from backends.fallback.mlx_lm_model import MlxLmModel

        try:
            return MlxLmModel(checkpoint, hardware.device, dtype)
        except (ValueError, TypeError) as fault:  # it lacks the family, or this form of it
            cause = str(fault).partition("\n")[0]
            log.warning("mlx-lm cannot load %s (%s); trying transformers", checkpoint.name, cause)
    return _on_torch(checkpoint, hardware)
