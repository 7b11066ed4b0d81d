"""Gives a loaded model its way to see. No weights are read until the first picture."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from backends.checkpoint.checkpoint import Checkpoint
from backends.loader.parts import prepare_part
from backends.models.runner import Runner
from backends.models.weights import Weights
from backends.ops.protocol import Device
from backends.protocol import Backend, LoadError, Vision
from backends.system.resources import available_memory
from backends.vision.family import Tower, VisionFamily, VisionFiles

log = logging.getLogger(__name__)


def load_vision(
    checkpoint: Checkpoint, backend: Backend, free_memory: Callable[[], int] = available_memory
) -> Vision | None:
    """None if it takes no pictures. `free_memory` is that of the backend's device."""
    files = checkpoint.vision
    if files is None or not isinstance(backend, Runner):
        return None
    from backends.vision.lazy_vision import LazyVision
    from backends.vision.registry import find_vision_family

    family = find_vision_family(files.config)
    assert family
    paths = checkpoint.tower_files
    loader = _TowerLoader(family, files, backend.device, paths, _stamps(paths), free_memory)
    vision = LazyVision(family.processor(files), backend.device, loader.load)
    if files.max_tokens is not None:
        _warn_if_over_limit(checkpoint.name, vision, files.max_tokens)
    return vision


def _warn_if_over_limit(name: str, vision: Vision, max_tokens: int) -> None:
    fewest = vision.layout(1, 1, low_detail=True).text.count(vision.row_token)
    if fewest > max_tokens:
        message = "%s needs %d tokens for a picture, which is more than --max-picture-tokens"
        log.warning(message, name, fewest)


@dataclass(frozen=True)
class _TowerLoader:
    family: VisionFamily
    files: VisionFiles
    device: Device
    paths: Sequence[Path]
    stamps: Sequence[tuple[int, int]]  # of those files, when their headers were read
    free_memory: Callable[[], int]

    def load(self) -> Tower:
        if _stamps(self.paths) != self.stamps:
            raise LoadError("its files have changed since the model was loaded; load it again")
        files = self.files
        free = self.free_memory()
        device, tensors = prepare_part(self.device, self.paths, files.config, files.tensors, free)
        weights = Weights(device, tensors)
        tower = self.family.build(files.config, weights)
        weights.refuse_unread()
        return tower


def _stamps(paths: Sequence[Path]) -> list[tuple[int, int]]:
    return [(stat.st_size, stat.st_mtime_ns) for stat in map(Path.stat, paths)]
