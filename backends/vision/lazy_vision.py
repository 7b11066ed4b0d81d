"""A family's processor and tower as one `Vision`. The tower is loaded for the first picture."""

import logging
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from backends.ops.protocol import Device
from backends.protocol import Encoding, Floats, LoadError, PictureLayout
from backends.vision.family import Processor, Tower

if TYPE_CHECKING:
    from PIL.Image import Image

log = logging.getLogger(__name__)


class LazyVision:
    def __init__(self, processor: Processor, device: Device, build: Callable[[], Tower]) -> None:
        self.marker = processor.marker
        self.row_token = processor.row_token
        self.bidirectional = processor.bidirectional
        self.longest_whole_run = processor.longest_whole_run
        self._processor = processor
        self._device = device
        self._build = build
        self._tower: Tower | None = None
        self._loading = threading.Lock()

    def layout(self, width: int, height: int, *, low_detail: bool = False) -> PictureLayout:
        return self._processor.layout(width, height, low_detail=low_detail)

    def load(self) -> None:
        self._loaded_tower()

    def prepare(self, picture: "Image", layout: PictureLayout) -> Encoding[Floats]:
        return self._encode(self._loaded_tower(), self._processor.tiles(picture, layout))

    def _encode(self, tower: Tower, tiles: Sequence[Floats]) -> Encoding[Floats]:
        rows = []
        for tile in tiles:
            rows.append((yield from tower.encode(self._device, tile)))
        return np.concatenate(rows)

    def _loaded_tower(self) -> Tower:
        """A load that fails leaves nothing behind, so the next picture tries again."""
        with self._loading:
            if self._tower is None:
                try:
                    self._tower = self._build()
                except Exception as fault:  # a damaged file can break any library that reads it
                    log.warning("A vision tower cannot be loaded: %s", cause(fault))
                    log.debug("Where it failed:", exc_info=fault)
                    raise LoadError(f"its vision tower cannot be loaded: {cause(fault)}") from fault
            return self._tower


def cause(fault: Exception) -> str:
    if isinstance(fault, KeyError):
        return f"its files lack the entry {fault}"
    return str(fault).strip().partition("\n")[0] or repr(fault)
