"""Quantised weights in one form, whatever file or format they came from.

A weight is `scale * (code - zero) - offset`. A run of `block` weights shares a float16 scale, and
in the K formats each `group` within it has a small whole multiplier of that scale.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Quant:
    name: str
    bits: int
    zero: int = 0  # the zero point; a format without one has offsets instead
    block: int = 32
    group: int = 32

    @property
    def has_multipliers(self) -> bool:
        return self.group < self.block

    @property
    def has_offsets(self) -> bool:
        return self.zero == 0


QUANTS: Mapping[str, Quant] = {
    quant.name: quant
    for quant in (
        Quant("q4_0", bits=4, zero=8),
        Quant("q5_0", bits=5, zero=16),
        Quant("q8_0", bits=8, zero=128),
        Quant("q4_k", bits=4, block=256),
        Quant("q5_k", bits=5, block=256),
        Quant("q6_k", bits=6, zero=32, block=256, group=16),
    )
}


@dataclass(frozen=True)
class Blocks:
    """Some rows of a quantised matrix."""

    quant: Quant
    codes: NDArray[np.uint8]  # [rows, blocks, block]
    scale: NDArray[np.float16]  # [rows, blocks]
    scale_multipliers: NDArray[np.int8] | None = None  # [rows, blocks, groups]
    offset: NDArray[np.float16] | None = None
    offset_multipliers: NDArray[np.int8] | None = None

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Any) -> "Blocks":
        return replace(self, **{name: array[rows] for name, array in self.arrays().items()})

    def arrays(self) -> dict[str, NDArray[Any]]:
        named = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: array for name, array in named.items() if isinstance(array, np.ndarray)}

    def affine(self) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """[rows, groups] each, such that a weight is `code * slope + intercept`."""
        slope = self._per_group(self.scale, self.scale_multipliers)
        if self.offset is None:
            return slope, slope * np.float32(-self.quant.zero)
        return slope, -self._per_group(self.offset, self.offset_multipliers)

    def floats(self) -> NDArray[np.float32]:
        slope, intercept = self.affine()
        codes = self.codes.reshape(len(self), -1, self.quant.group).astype(np.float32)
        if self.offset is None:  # the zero comes off first, which keeps the product exact
            return ((codes - self.quant.zero) * slope[..., None]).reshape(len(self), -1)
        return (codes * slope[..., None] + intercept[..., None]).reshape(len(self), -1)

    def _per_group(
        self, base: NDArray[np.float16], multipliers: NDArray[np.int8] | None
    ) -> NDArray[np.float32]:
        values = base.astype(np.float32)
        if multipliers is not None:
            values = values[..., None] * multipliers
        return values.reshape(len(self), -1)
