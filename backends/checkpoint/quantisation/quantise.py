"""Quantises floating-point weights at load."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from backends.checkpoint.quantisation.formats import QUANTS, Blocks, Quant
from backends.checkpoint.tensors import FLOAT_TYPES, Tensor, Tensors, as_floats
from backends.protocol import LoadError

Level = Literal["q8", "q4"]
Floats = NDArray[np.float32]
Line = tuple[Floats, Floats]  # for each group, a weight is `code * slope + intercept`

# Rounding hurts the embeddings most, and these projections next, so they keep more bits.
EMBEDDINGS = ("embed_tokens.weight", "shared.weight", "lm_head.weight", "word_embeddings.weight")
SENSITIVE = (
    "v_proj",
    "down_proj",
    ".v",
    ".wo",
    "embed_tokens_per_layer",
    ".value",
    ".output.dense",
)
# A router's logits choose between experts, so a small error in them has a large effect.
ROUTERS = (".mlp.gate", ".feed_forward.gate", ".router", ".router.proj", ".shared_expert_gate")
# BERT's small tables and its classifier are used on the host, as floats.
ON_HOST = ("embeddings.position_embeddings", "embeddings.token_type_embeddings", "classifier.")
LARGEST_MULTIPLIER = 127
# Ranges to try, as shares of a group's own: clipping an outlier can round the rest more finely.
CLIP_RATIOS = (1.03, 1.0, 0.97, 0.94, 0.9)


def quantise_all(tensors: Tensors, level: Level) -> Tensors:
    if tensors.quantised:
        raise LoadError("its weights are quantised already; leave out --quantize")
    result = dict(tensors)
    for name, tensor in tensors.items():
        if quant := _format_for(name, tensor, level):
            result[name] = quantised(tensor, quant)
    return Tensors(result)


def _format_for(name: str, tensor: Tensor, level: Level) -> Quant | None:
    if not _is_for_products(name, tensor) or tensor.format not in FLOAT_TYPES:
        return None
    if tensor.shape[-1] % QUANTS["q8_0"].block:
        return None
    if level == "q8" or name.endswith(EMBEDDINGS):
        return QUANTS["q8_0"]
    fits_k_blocks = tensor.shape[-1] % QUANTS["q4_k"].block == 0
    if name.removesuffix(".weight").endswith(SENSITIVE):
        return QUANTS["q5_k" if fits_k_blocks else "q8_0"]
    return QUANTS["q4_k" if fits_k_blocks else "q5_0"]


def _is_for_products(name: str, tensor: Tensor) -> bool:
    """A matrix, or a stack of the experts' matrices. A convolution also has three axes."""
    if name.removesuffix(".weight").endswith(("bias", *ROUTERS)) or name.startswith(ON_HOST):
        return False
    return len(tensor.shape) == 2 or (len(tensor.shape) == 3 and "conv" not in name)


def at_eight_bits(tensor: Tensor) -> Tensor:
    """For floats from a format that no kernel takes. Rows that fit no block stay floats."""
    quant = QUANTS["q8_0"]
    return tensor if tensor.shape[-1] % quant.block else quantised(tensor, quant)


def quantised(tensor: Tensor, quant: Quant) -> Tensor:
    def chunks() -> Iterator[Blocks]:
        method = _with_offsets if quant.has_offsets else _symmetric
        return (method(as_floats(chunk), quant) for chunk in tensor.chunks())

    return replace(tensor, format=quant.name, chunks=chunks)


def _symmetric(weights: Floats, quant: Quant) -> Blocks:
    groups = _grouped(weights, quant)
    high = groups.max(0)
    low = groups.min(0)
    # The codes reach one further below the zero point than above, so the extreme goes there.
    scale = np.where(high > -low, high, low) / -quant.zero
    if quant.bits < 8:
        candidates = [(scale * ratio, -quant.zero * scale * ratio) for ratio in CLIP_RATIOS]
        scale, _ = _best_line(groups, candidates, quant)
    stored_scale = _without_clipping(scale, quant)
    scale = stored_scale.astype(np.float32)
    codes = _codes(groups, scale, -quant.zero * scale, quant)
    rows = len(weights)
    return Blocks(quant, _ungrouped(codes, rows, quant), stored_scale.reshape(rows, -1))


def _without_clipping(scale: Floats, quant: Quant) -> NDArray[np.float16]:
    """A tiny float16 is coarse. Rounded down, it could cut whole steps off the largest weight."""
    stored = scale.astype(np.float16)
    clips = np.abs(stored) < np.abs(scale) * (1 - 0.5 / quant.zero)
    bits = stored.view(np.uint16) + clips  # the next one away from zero
    return bits.view(np.float16)


def _with_offsets(weights: Floats, quant: Quant) -> Blocks:
    groups = _grouped(weights, quant)
    high = groups.max(0)
    low = groups.min(0)
    middle = (high + low) / 2
    radius = (high - low) / 2
    top_code = 2**quant.bits - 1
    candidates = [(2 * radius * ratio / top_code, middle - radius * ratio) for ratio in CLIP_RATIOS]
    slope, intercept = _best_line(groups, candidates, quant)

    shape = (len(weights), -1, quant.block // quant.group)
    scale, scale_multipliers, group_scales = _two_levels(slope.reshape(shape))
    offset, offset_multipliers, group_offsets = _two_levels(-intercept.reshape(shape))
    codes = _ungrouped(_codes(groups, group_scales, -group_offsets, quant), len(weights), quant)
    return Blocks(quant, codes, scale, scale_multipliers, offset, offset_multipliers)


def _best_line(groups: Floats, candidates: list[Line], quant: Quant) -> Line:
    """Rounds by each candidate, refits it by least squares, and keeps each group's best."""
    lines = []
    gains = []
    mean = groups.mean(0)
    for slope, intercept in candidates:
        codes = _codes(groups, slope, intercept, quant)
        centre = codes.mean(0) if quant.has_offsets else np.float32(quant.zero)
        codes -= centre
        covariance = np.einsum("ij,ij->j", codes, groups)
        slope = covariance * _inverse(np.einsum("ij,ij->j", codes, codes))
        weight_at_centre = mean if quant.has_offsets else 0
        lines.append((slope, weight_at_centre - slope * centre))
        gains.append(slope * covariance)  # by how much the squared error falls
    best = np.argmax(gains, 0)
    slope, intercept = np.take_along_axis(np.array(lines), best[None, None], 0)[0]
    return slope, intercept


def _two_levels(values: Floats) -> tuple[NDArray[np.float16], NDArray[np.int8], Floats]:
    """A float16 for each block, a multiplier for each group, and their products."""
    base = (np.abs(values).max(-1) / LARGEST_MULTIPLIER).astype(np.float16)
    unit = base.astype(np.float32)[..., None]
    multipliers = np.rint(values * _inverse(unit)).clip(-LARGEST_MULTIPLIER, LARGEST_MULTIPLIER)
    return base, multipliers.astype(np.int8), (multipliers * unit).ravel()


def _codes(groups: Floats, slope: Floats, intercept: Floats, quant: Quant) -> Floats:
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
