"""Loads a checkpoint's own MTP head beside its model. A head that cannot load costs only drafts."""

import logging
from collections.abc import Callable

from backends.checkpoint.checkpoint import Checkpoint
from backends.checkpoint.quantisation.kernel_formats import in_kernel_formats
from backends.checkpoint.quantisation.quantise import quantise_all
from backends.checkpoint.tensors import Tensors
from backends.loader import on_cpu
from backends.models.mtp_runner import MtpFiles, MtpRunner
from backends.models.registry import family_config, find_family
from backends.models.runner import Runner
from backends.protocol import Backend, LoadError, MtpHead
from backends.system.resources import available_memory

log = logging.getLogger(__name__)


def load_mtp_head(
    checkpoint: Checkpoint, backend: Backend, free_memory: Callable[[], int] = available_memory
) -> MtpHead | None:
    """`free_memory` is that of the backend's device."""
    if not (checkpoint.mtp_tensors and isinstance(backend, Runner)):
        return None
    try:
        return _load(checkpoint, backend, free_memory())
    except Exception as fault:  # damaged tensors can break any of the code that reads them
        log.warning("%s drafts without its MTP head: %s", checkpoint.name, fault)
        return None


def _load(checkpoint: Checkpoint, runner: Runner, free_bytes: int) -> MtpHead:
    tensors = _as_precise_as_the_model(checkpoint)
    if not runner.device.info.name.startswith("mlx"):
        tensors = in_kernel_formats(tensors)
    size = sum(tensor.packed_bytes() for tensor in tensors.values())
    if size > free_bytes:
        raise LoadError(f"it needs {size / 1e9:.3g} GB, and {free_bytes / 1e9:.3g} GB is available")

    family = find_family(checkpoint.config)
    assert family
    config = family_config(family, checkpoint.config)
    device = on_cpu.device_for_part(runner.device, checkpoint.weight_files, config, tensors)
    return MtpRunner(device, runner, MtpFiles(family, config, tensors, checkpoint.tensors))


def _as_precise_as_the_model(checkpoint: Checkpoint) -> Tensors:
    """Quantisers often leave the head in floats, which would only make its guesses slower."""
    tensors = checkpoint.mtp_tensors
    if checkpoint.tensors.quantised and not tensors.quantised:
        return quantise_all(tensors, checkpoint.source.quantize or "q8")
    return tensors
