"""The order of the bytes in a quantised panel, for both the packer and the kernel.

A dot-product instruction takes four codes of one column from each 32-bit lane. So the codes of a
run of 32 are eight quads, and a word holds one quad of every column. Narrow codes share words:
4-bit quads go two to a word, and fifth and sixth bits have words of their own.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from backends.checkpoint.quantisation.formats import Quant
from backends.cpu.arguments import RUN

QUADS = RUN // 4


class Field(NamedTuple):
    """Where some bits of a quad's codes are."""

    word: int
    shift: int
    bits: int
    weight: int  # the place of its lowest bit in the code


def fields_of(quant: Quant, quad: int) -> Iterator[Field]:
    low = 8 if quant.bits == 8 else 4
    for weight, bits in ((0, low), (low, quant.bits - low)):
        if bits:
            word, place = divmod(quad, 8 // bits)
            yield Field(weight + word, place * bits, bits, weight)


def block_type(quant: Quant, panel: int) -> np.dtype[Any]:
    """One block of every column of a panel. The names are those of `Blocks`."""
    bases = ["scale", "offset"] if quant.has_offsets else ["scale"]
    layout: list[Any] = [(name, np.float16, (panel,)) for name in bases]
    if quant.has_multipliers:
        groups = quant.block // quant.group
        layout += [(f"{name}_multipliers", np.int8, (groups, panel)) for name in bases]
    return np.dtype([*layout, ("codes", np.uint32, (quant.block // RUN, quant.bits, panel))])
