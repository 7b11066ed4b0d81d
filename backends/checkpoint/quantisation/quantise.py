"""Quantises floating-point weights at load."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from backends.checkpoint.quantisation.formats import QUANTS, Blocks, Quant
from backends.checkpoint.tensors import FLOAT_TYPES, Tensor, Tensors, as_floats
from backends.protocol import LoadError

Level = Literal["q8", "q4"]
Floats = NDArray[np.float32]

TABLES = ("embed_tokens.weight", "shared.weight", "lm_head.weight")  # they suffer most
SENSITIVE = ("v_proj.weight", "down_proj.weight", ".v.weight", ".wo.weight")
LARGEST_MULTIPLIER = 127
# Ranges to try, as shares of a group's own: clipping an outlier can round the rest more finely.
STRETCHES = (1.03, 1.0, 0.97, 0.94, 0.9)


def quantise_all(tensors: Tensors, level: Level) -> Tensors:
    if tensors.quantised:
        raise LoadError("its weights are quantised already; leave out --quantize")
    chosen = {name: _format_for(name, tensor, level) for name, tensor in tensors.items()}
    return Tensors({n: quantised(t, q) if (q := chosen[n]) else t for n, t in tensors.items()})


def _format_for(name: str, tensor: Tensor, level: Level) -> Quant | None:
    is_matrix = len(tensor.shape) == 2 and "relative_attention_bias" not in name
    if not is_matrix or tensor.format not in FLOAT_TYPES or tensor.shape[1] % 32:
        return None
    if level == "q8" or name.endswith(TABLES):
        return QUANTS["q8_0"]
    fitting, other = ("q5_k", "q8_0") if name.endswith(SENSITIVE) else ("q4_k", "q5_0")
    return QUANTS[other if tensor.shape[1] % QUANTS[fitting].block else fitting]


def quantised(tensor: Tensor, quant: Quant) -> Tensor:
    def chunks() -> Iterator[Blocks]:
        method = _with_offsets if quant.has_offsets else _symmetric
        return (method(as_floats(chunk), quant) for chunk in tensor.chunks())

    return replace(tensor, format=quant.name, chunks=chunks)


def _symmetric(weights: Floats, quant: Quant) -> Blocks:
    groups = _grouped(weights, quant)
    high, low = groups.max(0), groups.min(0)
    # The codes reach one further below the zero than above, so the extreme goes there.
    scale = np.where(high > -low, high, low) / -quant.zero
    if quant.bits < 8:
        scale = _fit(groups, [(scale * s, -quant.zero * scale * s) for s in STRETCHES], quant)[0]
    rounded = scale.astype(np.float16)
    scale = rounded.astype(np.float32)
    codes = _ungrouped(_codes(groups, scale, -quant.zero * scale, quant), len(weights), quant)
    return Blocks(quant, codes, rounded.reshape(len(weights), -1))


def _with_offsets(weights: Floats, quant: Quant) -> Blocks:
    groups = _grouped(weights, quant)
    high, low = groups.max(0), groups.min(0)
    middle, half, top = (high + low) / 2, (high - low) / 2, 2**quant.bits - 1
    slope, intercept = _fit(
        groups, [(2 * half * s / top, middle - half * s) for s in STRETCHES], quant
    )
    shape = len(weights), -1, quant.block // quant.group
    scale, for_scale, slope = _two_levels(slope.reshape(shape))
    offset, for_offset, lowered = _two_levels(-intercept.reshape(shape))
    codes = _ungrouped(_codes(groups, slope, -lowered, quant), len(weights), quant)
    return Blocks(quant, codes, scale, for_scale, offset, for_offset)


def _fit(groups: Floats, starts: list[tuple[Any, Any]], quant: Quant) -> tuple[Floats, Floats]:
    """Rounds from each start, refits the line by least squares, and keeps each group's best."""
    lines, gains = [], []
    mean = groups.mean(0)
    for start in starts:
        codes = _codes(groups, *start, quant)
        centre = codes.mean(0) if quant.has_offsets else np.float32(quant.zero)
        codes -= centre
        overlap = np.einsum("ij,ij->j", codes, groups)
        slope = overlap * _inverse(np.einsum("ij,ij->j", codes, codes))
        lines.append((slope, mean * quant.has_offsets - slope * centre))
        gains.append(slope * overlap)  # by how much the squared error falls
    best = np.take_along_axis(np.array(lines), np.argmax(gains, 0)[None, None], 0)[0]
    return best[0], best[1]


def _two_levels(values: Floats) -> tuple[NDArray[np.float16], NDArray[np.int8], Floats]:
    """A float16 for each block, a multiplier for each group, and their products."""
    base = (np.abs(values).max(-1) / LARGEST_MULTIPLIER).astype(np.float16)
    unit = base.astype(np.float32)[..., None]
    multipliers = np.rint(values * _inverse(unit)).clip(-LARGEST_MULTIPLIER, LARGEST_MULTIPLIER)
    return base, multipliers.astype(np.int8), (multipliers * unit).ravel()


def _codes(groups: Floats, slope: Any, intercept: Any, quant: Quant) -> Floats:
    codes: Floats = groups - intercept
    codes *= _inverse(slope)
    return np.rint(codes, out=codes).clip(0, 2**quant.bits - 1, out=codes)


def _inverse(values: Floats) -> Floats:
    return np.divide(1, values, out=np.zeros_like(values), where=np.abs(values) > 1e-30)


def _grouped(weights: Floats, quant: Quant) -> Floats:
    """[group, all groups], because NumPy reduces a short last axis slowly."""
    return np.ascontiguousarray(weights.reshape(-1, quant.group).T)


def _ungrouped(codes: Floats, rows: int, quant: Quant) -> NDArray[np.uint8]:
    return codes.astype(np.uint8).T.reshape(rows, -1, quant.block)
