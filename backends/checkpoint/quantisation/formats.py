"""Quantised weights in one form, whatever file or format they came from.

A weight is `scale * (code - zero) - offset`, or `scale * table[code]` if the format has a table.
A run of `block` weights shares a scale, and in the K formats each `group` within it has a small
whole multiplier of that scale.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

IQ4_TABLE = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
# Twice the values of a 4-bit float (E2M1), which makes them whole. The scale takes the 2 back.
FP4_TABLE = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)
EXPONENT_BIAS = 128


@dataclass(frozen=True)
class Quant:
    name: str
    bits: int
    # The zero point; a format without one has offsets instead. Added to a table, it leaves no
    # value negative.
    zero: int = 0
    block: int = 32
    group: int = 32
    table: tuple[int, ...] = ()
    exponent_scale: bool = False  # the scale is a power of two in one byte, and not a float16
    # One byte holds both multipliers: the scale's in its low half, and the offset's above.
    paired_multipliers: bool = False

    @property
    def has_multipliers(self) -> bool:
        return self.group < self.block

    @property
    def has_offsets(self) -> bool:
        return self.zero == 0

    @property
    def low_bits(self) -> int:
        """Codes are stored as two planes whose widths divide a byte: these bits, and the rest."""
        return 1 << (self.bits.bit_length() - 1)

    @property
    def factor_types(self) -> dict[str, type[np.generic]]:
        """The arrays of `Blocks` that have an item for each block."""
        names = ("scale", "offset") if self.has_offsets else ("scale",)
        return dict.fromkeys(names, np.uint8 if self.exponent_scale else np.float16)

    @property
    def multiplier_names(self) -> list[str]:
        """The arrays of `Blocks` that have a byte for each group."""
        if not self.has_multipliers:
            return []
        if self.has_offsets and not self.paired_multipliers:
            return ["scale_multipliers", "offset_multipliers"]
        return ["scale_multipliers"]

    @property
    def bits_per_weight(self) -> float:
        factor_bytes = sum(np.dtype(kind).itemsize for kind in self.factor_types.values())
        multiplier_bytes = len(self.multiplier_names) * self.block // self.group
        return self.bits + 8 * (factor_bytes + multiplier_bytes) / self.block


# The formats that the kernels multiply by. Each is one of GGUF's.
QUANTS: Mapping[str, Quant] = {
    quant.name: quant
    for quant in (
        Quant("q4_0", bits=4, zero=8),
        Quant("q4_1", bits=4),
        Quant("q5_0", bits=5, zero=16),
        Quant("q8_0", bits=8, zero=128),
        Quant("q2_k", bits=2, block=256, group=16, paired_multipliers=True),
        Quant("q3_k", bits=3, zero=4, block=256, group=16),
        Quant("q4_k", bits=4, block=256),
        Quant("q5_k", bits=5, block=256),
        Quant("q6_k", bits=6, zero=32, block=256, group=16),
        Quant("iq4_nl", bits=4, zero=128, table=IQ4_TABLE),
        Quant("iq4_xs", bits=4, zero=128, block=256, table=IQ4_TABLE),
        Quant("mxfp4", bits=4, zero=12, table=FP4_TABLE, exponent_scale=True),
    )
}


@dataclass(frozen=True)
class Blocks:
    """Some rows of a quantised matrix."""

    quant: Quant
    codes: NDArray[np.uint8]  # [rows, blocks, block]
    scale: NDArray[Any]  # [rows, blocks]
    scale_multipliers: NDArray[np.int8] | None = None  # [rows, blocks, groups]
    offset: NDArray[Any] | None = None
    offset_multipliers: NDArray[np.int8] | None = None

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Any) -> Self:
        return replace(self, **{name: array[rows] for name, array in self.arrays().items()})

    def arrays(self) -> dict[str, NDArray[Any]]:
        named = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: array for name, array in named.items() if isinstance(array, np.ndarray)}

    def levels(self) -> NDArray[np.uint8]:
        """The codes, or in a format with a table, the values that they pick plus the zero point."""
        if not self.quant.table:
            return self.codes
        return np.add(self.quant.table, self.quant.zero).astype(np.uint8).take(self.codes)

    def affine(self) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """[rows, groups] each, such that a weight is `level * slope + intercept`."""
        scale_multipliers, offset_multipliers = self._multipliers()
        slope = self._per_group(self._scales(), scale_multipliers)
        if self.offset is None:
            return slope, slope * np.float32(-self.quant.zero)
        return slope, -self._per_group(self.offset, offset_multipliers)

    def floats(self) -> NDArray[np.float32]:
        slope, intercept = self.affine()
        levels = self.levels().reshape(len(self), -1, self.quant.group).astype(np.float32)
        if self.offset is None:  # the zero comes off first, which keeps the product exact
            return ((levels - self.quant.zero) * slope[..., None]).reshape(len(self), -1)
        return (levels * slope[..., None] + intercept[..., None]).reshape(len(self), -1)

    def _scales(self) -> NDArray[Any]:
        if self.quant.exponent_scale:
            return np.ldexp(np.float32(1), self.scale.astype(np.int32) - EXPONENT_BIAS)
        return self.scale

    def _multipliers(self) -> tuple[NDArray[Any] | None, NDArray[Any] | None]:
        if self.quant.paired_multipliers and self.scale_multipliers is not None:
            pairs = self.scale_multipliers.view(np.uint8)
            return pairs & 15, pairs >> 4
        return self.scale_multipliers, self.offset_multipliers

    def _per_group(
        self, base: NDArray[Any], multipliers: NDArray[Any] | None
    ) -> NDArray[np.float32]:
        values = base.astype(np.float32)
        if multipliers is not None:
            values = values[..., None] * multipliers
        return values.reshape(len(self), -1)
