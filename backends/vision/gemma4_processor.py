"""Gemma 4 scales a picture up or down, at its own aspect ratio, until it fills a budget of rows."""

from math import floor, sqrt
from typing import TYPE_CHECKING

from backends.checkpoint.config import Config
from backends.models.gemma4 import has_bidirectional_pictures
from backends.models.registry import decoder_config
from backends.protocol import Floats, LoadError, PictureLayout
from backends.vision.family import VisionFiles
from backends.vision.pixel_settings import BICUBIC, PixelSettings, without_nulls

if TYPE_CHECKING:
    from PIL.Image import Image

BUDGETS = (70, 140, 280, 560, 1120)  # those that it was trained with
DEFAULTS = {
    "do_normalize": False,
    "image_mean": 0.0,
    "image_std": 1.0,
    "max_soft_tokens": 280,
    "patch_size": 16,
    "pooling_kernel_size": 3,
}


class Processor:
    marker = "<|image|>"
    row_token = "<|image|>"

    def __init__(self, files: VisionFiles, tower: Config, longest_side: int) -> None:
        """`longest_side` is in rows: as far as the tower's position tables reach."""
        settings: Config = DEFAULTS | without_nulls(files.preprocessing)
        self.bidirectional = has_bidirectional_pictures(decoder_config(files.config))
        self._pixels = PixelSettings.of(settings, resample=BICUBIC)
        self._budget = _budget(settings["max_soft_tokens"], files.max_tokens)
        self.longest_whole_run = self._budget if self.bidirectional else 0
        self._longest_side = longest_side
        self._edge = _edge(tower)
        if _edge(settings) != self._edge:
            raise LoadError(
                f"its processor makes a token of {_edge(settings)} pixels a side, and its tower "
                f"one of {self._edge}"
            )

    def layout(self, width: int, height: int, *, low_detail: bool) -> PictureLayout:
        budget = min(self._budget, BUDGETS[0]) if low_detail else self._budget
        columns, lines = (min(n, self._longest_side) for n in self._grid(width, height, budget))
        text = f"<|image>{self.row_token * (columns * lines)}<image|>"
        return PictureLayout(text, (columns * self._edge, lines * self._edge), columns)

    def tiles(self, picture: "Image", layout: PictureLayout) -> list[Floats]:
        return [self._pixels.normalised(self._pixels.resized(picture, layout.size))]

    def _grid(self, width: int, height: int, budget: int) -> tuple[int, int]:
        """The steps round as transformers' do, since a side often lies right at a whole number."""
        factor = sqrt(budget * self._edge**2 / (width * height))
        columns = floor(factor * width / self._edge)
        lines = floor(factor * height / self._edge)
        if lines == 0:
            return budget, 1
        if columns == 0:
            return 1, budget
        return columns, lines


def _edge(settings: Config) -> int:
    """Of the square of pixels that becomes one row."""
    return int(settings["patch_size"] * settings["pooling_kernel_size"])


def _budget(own: int, max_tokens: int | None) -> int:
    """The user's limit may raise it too, which small print needs."""
    if own not in BUDGETS:
        raise LoadError(f"its processor has max_soft_tokens {own!r}, which is none of {BUDGETS}")
    if max_tokens is None:
        return own
    return max((budget for budget in BUDGETS if budget <= max_tokens), default=max_tokens)
