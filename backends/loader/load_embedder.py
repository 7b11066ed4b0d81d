"""Puts an embedding model or a cross-encoder on the chosen hardware, or else on the fallback."""

import logging
from dataclasses import replace

from backends.checkpoint.checkpoint import Checkpoint
from backends.checkpoint.quantisation.kernel_formats import in_kernel_formats, widened_formats
from backends.embedding.inputs import expects_chat_template
from backends.embedding.registry import encoder_of
from backends.embedding.runner import EmbeddingRunner
from backends.loader import on_cpu, on_mlx, on_torch
from backends.loader.families import overflows_float16
from backends.loader.warm_up import warm_up_embedder
from backends.protocol import Embedder, LoadError
from backends.system.hardware import Hardware

log = logging.getLogger(__name__)

# Vectors are stored, and compared with those from other machines. So 16 bits are the default only
# where float32 would take gigabytes more.
MAX_FLOAT32_WEIGHTS = 10**9


def load_embedder(checkpoint: Checkpoint, hardware: Hardware) -> Embedder:
    if hardware.dtype == "float16" and overflows_float16(checkpoint):
        raise LoadError("it overflows in float16; use bfloat16 or float32")
    _warn_of_differences(checkpoint)
    hardware = _with_dtype(checkpoint, hardware)
    if not encoder_of(checkpoint):
        return _load_fallback(checkpoint, hardware)
    if hardware.kind == "mlx":
        return EmbeddingRunner(checkpoint, on_mlx.new_device(checkpoint, hardware))
    if widened := widened_formats(checkpoint.tensors):
        log.warning("%s: its %s tensors are widened in memory", checkpoint.name, ", ".join(widened))
    checkpoint = replace(checkpoint, tensors=in_kernel_formats(checkpoint.tensors))
    if _suits_cpu_kernels(hardware):
        return EmbeddingRunner(checkpoint, on_cpu.new_device(checkpoint, hardware))
    return on_torch.load_ours(checkpoint, hardware, EmbeddingRunner, warm_up_embedder)


def embedder_bytes(checkpoint: Checkpoint, hardware: Hardware) -> int:
    """About what the weights take once they are loaded. The head's are float32, on the host."""
    hardware = _with_dtype(checkpoint, hardware)
    modules = checkpoint.embedding_modules
    head = sum(module.weight_file.stat().st_size for module in modules if module.weight_file)
    head += sum(4 * module.tensors.parameter_count() for module in modules if module.tensors)
    if not encoder_of(checkpoint):
        float_bytes = 4 if hardware.dtype == "float32" else 2
        return head + float_bytes * checkpoint.tensors.parameter_count()
    if hardware.kind == "mlx":
        return head + on_mlx.weight_bytes(checkpoint, hardware)
    checkpoint = replace(checkpoint, tensors=in_kernel_formats(checkpoint.tensors))
    if _suits_cpu_kernels(hardware):
        return head + on_cpu.weight_bytes(checkpoint)
    return head + on_torch.weight_bytes(checkpoint, hardware)


def _warn_of_differences(checkpoint: Checkpoint) -> None:
    if expects_chat_template(checkpoint):
        message = "%s gets its inputs without its chat template, unlike in sentence-transformers"
        log.warning(message, checkpoint.name)
    config = checkpoint.config
    own_code = (config.get("auto_map") or {}).get("AutoModel")
    if own_code and encoder_of(checkpoint):
        message = "%s runs as any %s, and not with its own code, %s, so its results may differ"
        log.warning(message, checkpoint.name, config["model_type"], own_code)


def _load_fallback(checkpoint: Checkpoint, hardware: Hardware) -> Embedder:
    from backends.fallback.embedder import TransformersEmbedder
    from backends.torch.probe import prepare

    prepare(hardware.threads)
    assert hardware.dtype
    return TransformersEmbedder(checkpoint, on_torch.device_of(hardware), hardware.dtype)


def _with_dtype(checkpoint: Checkpoint, hardware: Hardware) -> Hardware:
    is_large = checkpoint.tensors.parameter_count() > MAX_FLOAT32_WEIGHTS
    if hardware.dtype or (is_large and encoder_of(checkpoint)):
        return hardware
    return replace(hardware, dtype="float32")


def _suits_cpu_kernels(hardware: Hardware) -> bool:
    return hardware.kind == "cpu" and hardware.dtype in (None, "float32")
