"""Tensors of random weights in any format, for trials and benchmarks that have no files."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from backends.checkpoint.quantisation.formats import QUANTS, Blocks, Quant
from backends.checkpoint.tensors import BFLOAT16, Chunk, Tensor

MAX_DISTINCT_ROWS = 1021  # later rows repeat them, since billions of draws would take minutes


def random_matrix(outputs: int, inputs: int, form: str, seed: int = 0) -> Tensor:
    """A product with it keeps about the size of its inputs. `form` is bfloat16, or in QUANTS."""

    def chunks() -> Iterator[Chunk]:
        rows = _distinct_rows((min(outputs, MAX_DISTINCT_ROWS), inputs), form, seed)
        for start in range(0, outputs, len(rows)):
            yield rows[: outputs - start]

    return Tensor((outputs, inputs), form, chunks)


def float_tensor(values: NDArray[np.float32]) -> Tensor:
    return Tensor(values.shape, "float32", lambda: iter([np.atleast_2d(values)]))


@lru_cache(16)  # the layers of a model ask for the same
def _distinct_rows(shape: tuple[int, int], form: str, seed: int) -> Chunk:
    rng = np.random.default_rng(seed)
    return _blocks(QUANTS[form], shape, rng) if form in QUANTS else _bfloat16(shape, rng)


def _bfloat16(shape: tuple[int, int], rng: np.random.Generator) -> Chunk:
    values = rng.standard_normal(shape, np.float32) * np.float32(shape[1] ** -0.5)
    return (values.view(np.uint32) >> 16).astype(BFLOAT16)


def _blocks(quant: Quant, shape: tuple[int, int], rng: np.random.Generator) -> Blocks:
    rows, inputs = shape
    blocks = (rows, inputs // quant.block)
    codes = rng.integers(0, 2**quant.bits, (*blocks, quant.block), np.uint8)
    unit = 4 / 2**quant.bits * inputs**-0.5
    scale = rng.uniform(0.5, 1.5, blocks) * rng.choice([-unit, unit], blocks)
    if not quant.has_multipliers:
        return Blocks(quant, codes, scale.astype(np.float16))
    scale /= 64
    multipliers = rng.integers(-127, 128, (*blocks, quant.block // quant.group), np.int8)
    if not quant.has_offsets:
        return Blocks(quant, codes, scale.astype(np.float16), multipliers)
    # Offsets that about centre each group, as real ones do.
    offset = (scale * (2**quant.bits - 1) / 2).astype(np.float16)
    offset_multipliers = multipliers ^ rng.integers(0, 4, multipliers.shape, np.int8)
    return Blocks(quant, codes, scale.astype(np.float16), multipliers, offset, offset_multipliers)
