"""The order of the bytes in a quantised panel, for both the packer and the kernel.

A dot-product instruction takes four codes of one column from each 32-bit lane. So the codes of a
run of 32 are eight quads, and a word holds one quad of every column. Narrow codes share words:
4-bit quads go two to a word and 2-bit quads four, and any further bits have words of their own.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from backends.checkpoint.quantisation.formats import Quant
from backends.cpu.arguments import QUANT_GROUP

QUADS = QUANT_GROUP // 4


class BitField(NamedTuple):
    """Where some bits of a quad's codes are."""

    word: int
    word_shift: int  # the place of its lowest bit in each byte of the word
    bits: int
    code_shift: int  # the place of its lowest bit in the code


def bit_fields(quant: Quant, quad: int) -> Iterator[BitField]:
    """A code's low bits, then its high bits if it has three, five or six."""
    low_bits = quant.low_bits
    high_bits = quant.bits - low_bits
    for code_shift, bits in ((0, low_bits), (low_bits, high_bits)):
        if bits:
            first_word = code_shift  # a run takes one word for each bit of its codes
            word, place = divmod(quad, 8 // bits)
            yield BitField(first_word + word, place * bits, bits, code_shift)


def block_type(quant: Quant, panel: int) -> np.dtype[Any]:
    """One block of every column of a panel. The names are those of `Blocks`."""
    layout: list[tuple[str, DTypeLike, tuple[int, ...]]] = [
        (name, kind, (panel,)) for name, kind in quant.factor_types.items()
    ]
    groups = quant.block // quant.group
    layout += [(name, np.int8, (groups, panel)) for name in quant.multiplier_names]
    layout.append(("codes", np.uint32, (quant.block // QUANT_GROUP, quant.bits, panel)))
    return np.dtype(layout)
