"""Loads a checkpoint's own MTP head beside its model. A head that cannot load costs only drafts."""

import logging
from collections.abc import Callable

from backends.checkpoint.checkpoint import Checkpoint
from backends.checkpoint.quantisation.quantise import quantise_all
from backends.checkpoint.tensors import Tensors
from backends.loader.parts import prepare_part
from backends.models.mtp_runner import MtpFiles, MtpRunner
from backends.models.registry import family_config, find_family
from backends.models.runner import Runner
from backends.protocol import Backend, MtpHead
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
    family = find_family(checkpoint.config)
    assert family
    config = family_config(family, checkpoint.config)
    paths = checkpoint.weight_files
    tensors = _as_precise_as_the_model(checkpoint)
    device, tensors = prepare_part(runner.device, paths, config, tensors, free_bytes)
    return MtpRunner(device, runner, MtpFiles(family, config, tensors, checkpoint.tensors))


def _as_precise_as_the_model(checkpoint: Checkpoint) -> Tensors:
    """Quantisers often leave the head in floats, which would only make its guesses slower."""
    tensors = checkpoint.mtp_tensors
    if checkpoint.tensors.quantised and not tensors.quantised:
        return quantise_all(tensors, checkpoint.source.quantize or "q8")
    return tensors
