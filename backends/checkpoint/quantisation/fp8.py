"""FP8 weights with a scale for the tensor, for each row, or for each tile of rows and columns.

No kernel of ours multiplies 8-bit floats, so they are rounded to Q8_0. That is about as small,
and its rounding is a fifth of their own.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from backends.checkpoint.quantisation.float8 import FLOAT8_TYPES, float8_values
from backends.checkpoint.quantisation.parts import (
    FLOATS,
    Settings,
    byte_rows,
    drop_activation_scales,
    group_lengths,
    pop_matrix,
    pop_part,
    whole,
)
from backends.checkpoint.quantisation.quantise import at_eight_bits
from backends.checkpoint.tensors import Chunk, Tensor
from backends.protocol import LoadError

# Whatever the second name says, both multiply the weights.
SCALE_SUFFIXES = ("_scale", "_scale_inv")
EXPONENT_TYPES = ("U8", "F8_E8M0")

Tile = Sequence[int]  # rows and columns


def unsupported_fp8(settings: Settings) -> str | None:
    """GPTQModel divides by its scales, though it names them as others do."""
    return "GPTQModel's FP8" if settings.get("weight_scale_semantics") else None


def unsupported_modelopt(settings: Settings) -> str | None:
    algorithm = settings.get("quant_algo")
    return None if algorithm == "FP8" else f"ModelOpt's {algorithm}"


def decode_fp8(tensors: dict[str, Tensor], settings: Settings) -> None:
    tile = settings.get("weight_block_size")
    scale_fp8_weights(tensors, [tile] if tile else [])
    drop_activation_scales(tensors)


def scale_fp8_weights(tensors: dict[str, Tensor], tiles: Sequence[Tile]) -> None:
    for name in [name for name, tensor in tensors.items() if tensor.format in FLOAT8_TYPES]:
        scale_name = next((name + end for end in SCALE_SUFFIXES if name + end in tensors), None)
        if scale_name:  # without one it keeps its type, for which a model that reads it is refused
            codes = pop_matrix(tensors, name, FLOAT8_TYPES)
            scales = pop_part(tensors, scale_name, (*FLOATS, *EXPONENT_TYPES))
            tensors[name] = at_eight_bits(_scaled(name, codes, scales, tiles))


def _scaled(name: str, codes: Tensor, scales: Tensor, tiles: Sequence[Tile]) -> Tensor:
    *stack, rows, columns = codes.shape
    grid = _grid(name, codes.shape, scales.shape)
    *_, row_groups, column_groups = grid
    heights = group_lengths(name, rows, row_groups, [tile[0] for tile in tiles])
    widths = group_lengths(name, columns, column_groups, [tile[1] for tile in tiles])

    def chunks() -> Iterator[Chunk]:
        by_tile = np.broadcast_to(_scale_values(scales).reshape(grid), (*stack, *grid[-2:]))
        by_row = by_tile.repeat(heights, -2).reshape(-1, column_groups)
        for indices, raw in byte_rows(codes, columns):
            yield float8_values(raw, codes.format) * by_row[indices].repeat(widths, 1)

    return Tensor(codes.shape, "float32", chunks)


def _grid(name: str, shape: tuple[int, ...], scales: tuple[int, ...]) -> tuple[int, ...]:
    """The scales' shape, with an axis for each of the weights'. The last ones may be left out."""
    grid = scales + (1,) * (len(shape) - len(scales))
    stacks_fit = all(count in (1, size) for count, size in zip(grid[:-2], shape[:-2], strict=False))
    # A vector has a scale for each row. Any other would be for fused parts of unknown sizes.
    is_odd_vector = len(scales) == 1 and scales[0] not in (1, shape[0])
    if len(grid) != len(shape) or 0 in grid or not stacks_fit or is_odd_vector:
        raise LoadError(f"{name} has the shape {shape}, which its scales of {scales} do not fit")
    return grid


def _scale_values(scales: Tensor) -> NDArray[np.float32]:
    if scales.format in EXPONENT_TYPES:
        return np.ldexp(np.float32(1), whole(scales).astype(np.int32) - 127)
    return scales.floats()
