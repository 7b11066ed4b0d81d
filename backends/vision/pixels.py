"""Pixels on their way to a tower."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from backends.protocol import Floats

if TYPE_CHECKING:
    from PIL.Image import Image


def normalised(picture: "Image", mean: Sequence[float], std: Sequence[float]) -> Floats:
    """[height, width, 3]. The mean and deviation are of values from 0 to 1."""
    values = np.array(picture, np.float32)
    values /= 255
    values -= np.array(mean, np.float32)
    values /= np.array(std, np.float32)
    return values


def patches(tile: Floats, size: int) -> Floats:
    """[lines, columns, size * size * 3]. Pixels that fill no whole patch are left out."""
    lines = tile.shape[0] // size
    columns = tile.shape[1] // size
    cut = tile[: lines * size, : columns * size].reshape(lines, size, columns, size, 3)
    return cut.swapaxes(1, 2).reshape(lines, columns, -1)
