"""The formats of mlx-community, AWQ and GPTQ: whole codes, and a line for each group of them.

MLX multiplies by them as they are. Our other kernels take them after `kernel_formats`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from backends.checkpoint.quantisation.bits import unpack_stream
from backends.checkpoint.quantisation.formats import Blocks, Quant

BITS = (2, 3, 4, 5, 6, 8)
GROUPS = (128, 64, 32)

# "int" has its zero in the middle of the codes. The others have an offset for each group.
Kind = Literal["mlx", "int", "uint"]
_KINDS: tuple[Kind, ...] = ("mlx", "int", "uint")


def affine_quant(kind: Kind, bits: int, group: int) -> Quant:
    name = f"mlx{bits}" if (kind, group) == ("mlx", 64) else f"{kind}{bits}g{group}"
    zero = 2 ** (bits - 1) if kind == "int" else 0
    return Quant(name, bits, zero, block=group, group=group)


AFFINE_QUANTS: Mapping[str, Quant] = {
    quant.name: quant for quant in (affine_quant(*each) for each in product(_KINDS, BITS, GROUPS))
}


@dataclass(frozen=True)
class AffineBlocks(Blocks):
    """`codes` is [rows, bytes], each row a stream of bits, so that MLX loads it with no work.

    The scales and offsets are float32, which holds those of any file.
    """

    def levels(self) -> NDArray[np.uint8]:
        return unpack_stream(self.codes, self.quant.bits).reshape(len(self), -1, self.quant.block)
