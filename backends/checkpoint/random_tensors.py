"""Tensors of random weights in any format, for trials and benchmarks that have no files."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backends.checkpoint.quantisation.formats import EXPONENT_BIAS, QUANTS, Blocks, Quant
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
    value_range = 2 * quant.zero if quant.table else 2**quant.bits
    unit = 4 / value_range * inputs**-0.5
    scale = rng.uniform(0.5, 1.5, blocks) * rng.choice([-unit, unit], blocks)
    if quant.exponent_scale:
        exponents = np.rint(np.log2(np.abs(scale))) + EXPONENT_BIAS
        return Blocks(quant, codes, exponents.astype(np.uint8))

    arrays: dict[str, Any] = {}
    groups = (*blocks, quant.block // quant.group)
    if quant.paired_multipliers:
        scale /= 8
        multipliers = rng.integers(0, 16, groups, np.uint8)
        for_offsets = multipliers ^ rng.integers(0, 2, groups, np.uint8)
        arrays["scale_multipliers"] = (for_offsets * 16 + multipliers).astype(np.int8)
    elif quant.has_multipliers:
        scale /= 64
        arrays["scale_multipliers"] = rng.integers(-127, 128, groups, np.int8)
    # Offsets that about centre each group, as real ones do.
    if quant.has_offsets:
        arrays["offset"] = (scale * (2**quant.bits - 1) / 2).astype(np.float16)
    if "offset_multipliers" in quant.multiplier_names:
        noise = rng.integers(0, 4, groups, np.int8)
        arrays["offset_multipliers"] = arrays["scale_multipliers"] ^ noise
    return Blocks(quant, codes, scale.astype(np.float16), **arrays)
