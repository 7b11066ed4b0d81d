"""8-bit floats, as their bytes."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

FLOAT8_TYPES = ("F8_E4M3", "F8_E5M2")  # safetensors' names


def float8_values(codes: NDArray[np.uint8], stored_as: str) -> NDArray[np.float32]:
    return _table(stored_as).take(codes)


@cache
def _table(stored_as: str) -> NDArray[np.float32]:
    codes = np.arange(256, dtype=np.uint16)
    if stored_as == "F8_E5M2":  # it is the upper byte of a float16
        return (codes << 8).view(np.float16).astype(np.float32)
    # In a float16's fields, E4M3's exponent has 8 too much bias. It has one NaN and no infinity.
    magnitudes = ((codes & 0x7F) << 7).view(np.float16).astype(np.float32) * 2**8
    magnitudes[codes & 0x7F == 0x7F] = np.nan
    return np.where(codes & 0x80, -magnitudes, magnitudes)
