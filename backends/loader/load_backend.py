"""Puts a checkpoint on the chosen hardware: as one of our families, or else on the fallback.

Each device's library is imported only when it is used.
"""

import logging
from math import prod

from backends.checkpoint.checkpoint import Checkpoint
from backends.checkpoint.quantisation.formats import QUANTS
from backends.checkpoint.quantisation.mlx_affine import AffineTensor
from backends.checkpoint.tensors import Tensor
from backends.fallback.model import refuse_stateful
from backends.models.registry import family_config, find_family
from backends.models.runner import Runner
from backends.ops.protocol import Device, M, R, V, erase_device_types
from backends.protocol import Backend, Embedder, LoadError
from backends.system.hardware import Hardware

log = logging.getLogger(__name__)

# Packed weights are kept on disk if the files are this large, unless they are many gigabytes of
# floats, which pack quickly for their size.
MIN_CACHED_WEIGHT_BYTES = 2**24
MAX_CACHED_FLOAT_BYTES = 2**31


def load_backend(checkpoint: Checkpoint, hardware: Hardware) -> Backend:
    config = checkpoint.config
    refuse_stateful(config)
    if hardware.dtype == "float16" and _is_encoder_decoder(checkpoint):
        raise LoadError("encoder-decoders overflow in float16; use bfloat16 or float32")
    if hardware.kind == "mlx":
        return _on_mlx(checkpoint, hardware)
    if method := config.get("quantization_config") or config.get("quantization"):
        name = method.get("quant_method", "MLX")
        raise LoadError(f"its weights are quantised with {name}, which only --backend mlx may run")
    if _runs_on_cpu_kernels(checkpoint, hardware):
        return _on_cpu_kernels(checkpoint, hardware)
    return _on_torch(checkpoint, hardware)


def load_embedder(checkpoint: Checkpoint, hardware: Hardware) -> Embedder:
    from backends.fallback.embedder import SentenceEmbedder

    return SentenceEmbedder(checkpoint, _torch_device(hardware))


def weight_bytes(checkpoint: Checkpoint, hardware: Hardware) -> int:
    """About what the weights take once they are loaded."""
    as_stored = _runs_on_cpu_kernels(checkpoint, hardware)
    in_float32 = hardware.dtype == "float32" or (not hardware.dtype and hardware.device == "cpu")
    scale_bits = 2 if hardware.kind == "mlx" else 0.6

    def bits(tensor: Tensor) -> float:
        if isinstance(tensor, AffineTensor):
            return tensor.bits + scale_bits
        if tensor.quantised:
            return QUANTS[tensor.format].bits + scale_bits
        if as_stored:
            return 32 if tensor.format == "float32" else 16
        return 32 if in_float32 else 16

    return int(sum(prod(t.shape) * bits(t) for t in checkpoint.tensors.values()) / 8)


def build_runner(checkpoint: Checkpoint, device: Device[R, M, V]) -> Runner:
    family = find_family(checkpoint.config)
    assert family
    config = family_config(family, checkpoint.config)
    return Runner(erase_device_types(device), family, config, checkpoint.tensors)


def _runs_on_cpu_kernels(checkpoint: Checkpoint, hardware: Hardware) -> bool:
    """They compute in float32 only, so torch takes a model whose own settings name another type."""
    suitable = hardware.kind == "cpu" and hardware.dtype in (None, "float32")
    return suitable and find_family(checkpoint.config) is not None


def _is_encoder_decoder(checkpoint: Checkpoint) -> bool:
    config = checkpoint.config
    return bool(config.get("is_encoder_decoder")) or config.get("model_type") in ("t5", "mt5")


def _overflows_float16(checkpoint: Checkpoint) -> bool:
    family = find_family(checkpoint.config)
    return family.overflows_float16 if family else _is_encoder_decoder(checkpoint)


def _torch_device(hardware: Hardware) -> str:
    return hardware.device if hardware.kind == "torch" else "cpu"


def _on_cpu_kernels(checkpoint: Checkpoint, hardware: Hardware) -> Backend:
    from backends.cpu.device import CpuDevice

    quantised = checkpoint.tensors.quantised
    # Quantised weights already lose more precision than a float16 cache does.
    half_cache = quantised and not _is_encoder_decoder(checkpoint)
    size = sum(path.stat().st_size for path in checkpoint.weight_files)
    worth_keeping = size > MIN_CACHED_WEIGHT_BYTES and (quantised or size < MAX_CACHED_FLOAT_BYTES)
    identity = checkpoint.identity if worth_keeping else None
    device = CpuDevice(hardware.threads, half_cache=half_cache, identity=identity)
    return build_runner(checkpoint, device)


def _on_torch(checkpoint: Checkpoint, hardware: Hardware) -> Backend:
    import torch

    from backends.torch.device import TorchDevice
    from backends.torch.probe import default_dtype

    torch.set_num_threads(hardware.threads)
    device = _torch_device(hardware)
    dtype = hardware.dtype or default_dtype(device, needs_range=_overflows_float16(checkpoint))
    if find_family(checkpoint.config):
        return build_runner(checkpoint, TorchDevice(device, dtype))
    from backends.fallback.transformers_model import TransformersModel

    return TransformersModel(checkpoint, device, dtype)


def _on_mlx(checkpoint: Checkpoint, hardware: Hardware) -> Backend:
    from backends.mlx.device import MlxDevice

    dtype = hardware.dtype or _default_mlx_dtype(checkpoint, hardware)
    if find_family(checkpoint.config):
        return build_runner(checkpoint, MlxDevice(hardware.device, dtype))

    if checkpoint.has_standard_weights and not _is_encoder_decoder(checkpoint):
        from backends.fallback.mlx_lm_model import MlxLmModel

        try:
            return MlxLmModel(checkpoint, hardware.device, dtype)
        except (ValueError, TypeError) as fault:  # it lacks the family, or this form of it
            cause = str(fault).partition("\n")[0]
            log.warning("mlx-lm cannot load %s (%s); trying transformers", checkpoint.name, cause)
    return _on_torch(checkpoint, hardware)


def _default_mlx_dtype(checkpoint: Checkpoint, hardware: Hardware) -> str:
    if hardware.device == "cpu":
        return "float32"
    formats = {tensor.format for tensor in checkpoint.tensors.values()}
    stored_as_half = "float16" in formats and "bfloat16" not in formats
    return "float16" if stored_as_half and not _overflows_float16(checkpoint) else "bfloat16"
