"""The settings that all of transformers' image processors share."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from backends.checkpoint.config import Config
from backends.protocol import Floats, LoadError
from backends.vision.pixels import normalised

if TYPE_CHECKING:
    from PIL.Image import Image

# Pillow's numbers for its filters.
LANCZOS = 1
BILINEAR = 2
BICUBIC = 3
FILTERS = range(6)


@dataclass(frozen=True)
class PixelSettings:
    resample: int
    mean: list[float]  # of values from 0 to 1
    std: list[float]

    @classmethod
    def of(cls, preprocessing: Config, *, resample: int) -> "PixelSettings":
        """`resample` is the family's default."""
        stated = without_nulls(preprocessing)
        if not stated.get("do_resize", True):
            raise LoadError("its image processor has do_resize off, which is not supported")
        resample = stated.get("resample", resample)
        if resample not in FILTERS:
            raise LoadError(f"its image processor has the unknown resample {resample!r}")

        mean = np.zeros(3)
        std = np.ones(3)
        if stated.get("do_normalize", True):
            mean += stated.get("image_mean", 0.5)
            std *= stated.get("image_std", 0.5)
        white = 255.0
        if stated.get("do_rescale", True):
            white *= stated.get("rescale_factor", 1 / 255)
        return cls(resample, (mean / white).tolist(), (std / white).tolist())

    def resized(self, picture: "Image", size: tuple[int, int]) -> "Image":
        return picture.resize(size, self.resample)

    def normalised(self, picture: "Image") -> Floats:
        return normalised(picture, self.mean, self.std)


def without_nulls(preprocessing: Config) -> dict[str, Any]:
    """transformers saves a setting that was never given as null."""
    return {key: value for key, value in preprocessing.items() if value is not None}
