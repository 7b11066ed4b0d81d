"""Weights that are `scale * (code - zero)`, as AWQ, GPTQ and compressed-tensors have them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from backends.checkpoint.quantisation.affine import GROUPS, AffineBlocks, affine_quant
from backends.checkpoint.quantisation.bits import Bytes, unpack_stream
from backends.checkpoint.quantisation.quantise import at_eight_bits
from backends.checkpoint.tensors import Chunk, Tensor


@dataclass(frozen=True)
class IntegerRows:
    packed: Bytes  # [rows, bytes], each row a stream of bits
    scales: NDArray[np.float32]  # [rows, groups]
    zeros: Bytes | None  # likewise; without them, the zero is in the middle of the codes


def integer_tensor(
    outputs: int,
    bits: int,
    group_of_input: NDArray[np.integer],
    read: Callable[[], Iterator[IntegerRows]],
    *,
    symmetric: bool,
) -> Tensor:
    """It keeps its codes if its groups are runs of inputs. Act-order scatters them."""
    shape = (outputs, len(group_of_input))
    run = next((run for run in GROUPS if _is_in_runs(group_of_input, run)), None)
    if run is None:
        floats = partial(_floats, read, bits, group_of_input)
        return at_eight_bits(Tensor(shape, "float32", floats))
    quant = affine_quant("int" if symmetric else "uint", bits, run)
    group_of_run = group_of_input[::run].copy()

    def blocks() -> Iterator[Chunk]:
        for rows in read():
            scales = rows.scales[:, group_of_run]
            offsets = None if rows.zeros is None else scales * rows.zeros[:, group_of_run]
            yield AffineBlocks(quant, rows.packed, scales, offset=offsets)

    return Tensor(shape, quant.name, blocks)


def _floats(
    read: Callable[[], Iterator[IntegerRows]], bits: int, group_of_input: NDArray[np.integer]
) -> Iterator[Chunk]:
    for rows in read():
        codes = unpack_stream(rows.packed, bits).astype(np.float32)
        codes -= 2 ** (bits - 1) if rows.zeros is None else rows.zeros.take(group_of_input, 1)
        yield codes * rows.scales.take(group_of_input, 1)


def _is_in_runs(group_of_input: NDArray[np.integer], run: int) -> bool:
    if len(group_of_input) % run:
        return False
    runs = group_of_input.reshape(-1, run)
    return bool((runs == runs[:, :1]).all())
