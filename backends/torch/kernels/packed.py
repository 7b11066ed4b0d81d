"""How quantised weights lie on the card, and how a kernel expands them.

A row is cut into steps of 128 weights, and a step into 8 runs of 16, each the depth of one
tensor-core instruction. Word j of a step holds code j of all 8 runs, so a thread finds in a few
words all that the instructions ask of it. Every format has the same arrays:

    low     [steps, outputs, 16]  each code's low four bits, or two if it has fewer than four
    high    [steps, outputs, 16]  its other bits, if it has any
    groups  [steps, 2, outputs]   two words that share the step's scales and then its offsets, or
                                  a K format's multipliers; they are as wide as that takes
    blocks  [blocks, outputs]     a K format's float16 scale and offset
"""

from dataclasses import dataclass

import numpy as np
import torch
import triton
import triton.language as tl

from backends.checkpoint.quantisation.formats import EXPONENT_BIAS, IQ4_TABLE, QUANTS, Blocks, Quant
from backends.torch.transfer import upload

STEP = tl.constexpr(128)
RUN = tl.constexpr(16)
RUNS = tl.constexpr(8)
STEPS_PER_BLOCK = tl.constexpr(2)
OUTPUT_PADDING = 128  # the widest tile, which so needs no mask
_WORD_TYPES = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}  # by their bytes

# A 4-bit format with a table is known by its zero point, which no plain code could reach.
_FP4_ZERO = tl.constexpr(QUANTS["mxfp4"].zero)
_IQ4_ZERO = tl.constexpr(QUANTS["iq4_nl"].zero)
# IQ4's sixteen levels, a byte each, in two words.
_IQ4_WORDS = np.add(IQ4_TABLE, _IQ4_ZERO.value).astype(np.uint8).view(np.int64)
_IQ4_LOWER = tl.constexpr(int(_IQ4_WORDS[0]))
_IQ4_UPPER = tl.constexpr(int(_IQ4_WORDS[1]))
_FP4_SCALE_BIAS = tl.constexpr(EXPONENT_BIAS)


@dataclass(frozen=True)
class PackedWeights:
    quant: Quant
    low: torch.Tensor
    high: torch.Tensor | None
    groups: torch.Tensor
    blocks: torch.Tensor | None

    @classmethod
    def zeros(
        cls, quant: Quant, outputs: int, inputs: int, device: torch.device
    ) -> "PackedWeights":
        def words(*shape: int, size: int) -> torch.Tensor:
            return torch.zeros(shape, dtype=_WORD_TYPES[size], device=device)

        steps = triton.cdiv(inputs, STEP.value)
        outputs += -outputs % OUTPUT_PADDING
        low_bits = _low_bits(quant)
        low = words(steps, outputs, RUN.value, size=low_bits)
        high = None
        if quant.bits > low_bits:
            high = words(steps, outputs, RUN.value, size=quant.bits - low_bits)
        blocks = None
        group_bytes = sum(np.dtype(kind).itemsize for kind in quant.factor_types.values())
        if quant.has_multipliers:
            blocks = words(inputs // quant.block, outputs, size=4)
            group_bytes = len(quant.multiplier_names)
        groups = words(steps, 2, outputs, size=STEP.value // quant.group * group_bytes // 2)
        return cls(quant, low, high, groups, blocks)

    def fill(self, first_row: int, source: Blocks) -> None:
        """The packing is done on the device, which is far quicker at it."""
        rows = slice(first_row, first_row + len(source))
        arrays = {
            name: upload(array, self.low.device).flatten(1)
            for name, array in source.arrays().items()
        }
        codes = _by_step(arrays["codes"], STEP.value)
        low_bits = _low_bits(self.quant)
        self.low[:, rows] = _words(codes & (2**low_bits - 1), low_bits)
        if self.high is not None:
            self.high[:, rows] = _words(codes >> low_bits, self.quant.bits - low_bits)

        names = list(self.quant.factor_types)
        if self.blocks is not None:
            offset = arrays.get("offset", torch.zeros_like(arrays["scale"]))
            pairs = torch.stack([arrays["scale"].T, offset.T], 2)
            self.blocks[:, rows] = pairs.flatten().view(torch.int32).view(-1, len(source))
            names = self.quant.multiplier_names
        per_step = STEP.value // self.quant.group
        groups = torch.cat([_by_step(arrays[name], per_step) for name in names], 2)
        self.groups[:, :, rows] = groups.contiguous().view(self.groups.dtype).transpose(1, 2)

    def arguments(self) -> dict[str, object]:
        """For `load_step` and `expand_run`."""
        level_bits = 8 if self.quant.table else self.quant.bits
        return {
            "weights": self.low,
            "high": self.high,
            "groups": self.groups,
            "blocks": self.blocks,
            "padded_outputs": self.low.shape[1],
            # The float 2^bits. As a constant, it would cost each weight an instruction more.
            "exponent": (127 + level_bits) << 23,
            "BITS": self.quant.bits,
            "ZERO": self.quant.zero,
            "GROUP": self.quant.group,
        }


def _low_bits(quant: Quant) -> int:
    return min(quant.low_bits, 4)


def _by_step(rows: torch.Tensor, length: int) -> torch.Tensor:
    """[steps, rows, length]. The last step is padded, and a scale of zero makes weights of zero."""
    padded = torch.nn.functional.pad(rows, (0, -rows.shape[1] % length))
    return padded.reshape(len(rows), -1, length).transpose(0, 1)


def _words(codes: torch.Tensor, bits: int) -> torch.Tensor:
    runs = codes.to(_WORD_TYPES[bits]).split(RUN.value, 2)
    words = torch.zeros_like(runs[0])
    for index, run in enumerate(runs):
        words |= run << (index * bits)
    return words


@triton.jit
def load_step(
    low: tl.tensor,
    high: tl.tensor,
    groups: tl.tensor,
    blocks: tl.tensor,
    padded_outputs: tl.tensor,
    step: tl.tensor,
    rows: tl.tensor,
) -> tl.tuple:
    """The words that hold one step of some rows."""
    start = tl.cast(step, tl.int64) * padded_outputs
    words = rows[:, None] * RUN + tl.arange(0, RUN)
    low_words = tl.load(low + start * RUN + words).to(tl.int32)
    high_words = low_words
    if high is not None:
        high_words = tl.load(high + start * RUN + words).to(tl.int32)
    first_word = tl.load(groups + start * 2 + rows)
    second_word = tl.load(groups + start * 2 + padded_outputs + rows)
    block_word = first_word
    if blocks is not None:
        block_word = tl.load(blocks + step // STEPS_PER_BLOCK * padded_outputs + rows)
    return low_words, high_words, (first_word, second_word), block_word


@triton.jit
def expand_run(
    words: tl.tuple,
    exponent: tl.tensor,
    INDEX: tl.constexpr,
    BITS: tl.constexpr,
    ZERO: tl.constexpr,
    GROUP: tl.constexpr,
    HAS_BLOCKS: tl.constexpr,
) -> tl.tensor:
    """One run of a step's weights, as float32 [rows, 16]."""
    low, high, group_words, block_word = words
    group: tl.constexpr = INDEX * RUN // GROUP
    if ZERO == _FP4_ZERO:
        weights = _expand_fp4(low, group_words, INDEX, group)
    else:
        # At the top of the mantissa of 2^bits, a level makes the float 2^bits + level. That spares
        # the card its slow conversion of an integer.
        level_bits: tl.constexpr = 8 if ZERO == _IQ4_ZERO else BITS
        low_bits: tl.constexpr = 4 if BITS >= 4 else 2
        if level_bits > BITS:
            bits = exponent | _move_bits(_iq4_level(low, INDEX), 8, 0, 15)
        else:
            bits = exponent | _move_bits(low, low_bits, INDEX * low_bits, 23 - BITS)
        if low_bits < BITS:
            high_bits: tl.constexpr = BITS - low_bits
            bits |= _move_bits(high, high_bits, INDEX * high_bits, 23 - high_bits)

        slope = _slope(group_words, block_word, group, BITS, HAS_BLOCKS)
        intercept = slope * -(2**level_bits + ZERO)
        if ZERO == 0:
            intercept -= _offset(group_words, block_word, group, BITS, HAS_BLOCKS)
        weights = tl.fma(bits.to(tl.float32, bitcast=True), slope[:, None], intercept[:, None])
    return weights


@triton.jit
def _slope(
    group_words: tl.tuple,
    block_word: tl.tensor,
    INDEX: tl.constexpr,
    BITS: tl.constexpr,
    HAS_BLOCKS: tl.constexpr,
) -> tl.tensor:
    word_bits: tl.constexpr = group_words[0].dtype.primitive_bitwidth
    per_word: tl.constexpr = word_bits // (8 if HAS_BLOCKS else 16)
    word = group_words[INDEX // per_word]
    if not HAS_BLOCKS:
        slope = _half(word, INDEX % per_word)
    elif BITS == 2:
        slope = _half(block_word, 0) * _nibble(word, INDEX % per_word * 2)
    else:
        slope = _half(block_word, 0) * _byte(word.to(tl.int32), INDEX % per_word)
    return slope


@triton.jit
def _offset(
    group_words: tl.tuple,
    block_word: tl.tensor,
    INDEX: tl.constexpr,
    BITS: tl.constexpr,
    HAS_BLOCKS: tl.constexpr,
) -> tl.tensor:
    if not HAS_BLOCKS:
        offset = _half(group_words[1], INDEX)
    elif BITS == 2:
        offset = _half(block_word, 1) * _nibble(group_words[INDEX // 4], INDEX % 4 * 2 + 1)
    else:
        offset = _half(block_word, 1) * _byte(group_words[1], INDEX)
    return offset


@triton.jit
def _iq4_level(low: tl.tensor, INDEX: tl.constexpr) -> tl.tensor:
    """It is in the lowest byte."""
    is_upper = (low << (28 - 4 * INDEX)) < 0
    eight_levels = tl.where(is_upper, _IQ4_UPPER, _IQ4_LOWER)
    return (eight_levels >> _move_bits(low, 3, 4 * INDEX, 3).to(tl.int64)).to(tl.int32)


@triton.jit
def _expand_fp4(
    low: tl.tensor, group_words: tl.tuple, INDEX: tl.constexpr, GROUP_INDEX: tl.constexpr
) -> tl.tensor:
    """Put in a float16, a code's sign, exponent and mantissa make 2^-14 of its value."""
    sign_extended = (low << (28 - 4 * INDEX)) >> 19
    values = _half(sign_extended & 0x8E00, 0)
    exponents = (group_words[GROUP_INDEX // 2].to(tl.int32) >> (GROUP_INDEX % 2 * 8)) & 255
    # The scale is that of twice the values, so it gains 2^15 in all.
    biased = tl.minimum(exponents + (127 + 15 - _FP4_SCALE_BIAS), 255)
    scale = (biased << 23).to(tl.float32, bitcast=True)
    return values * scale[:, None]


@triton.jit
def _move_bits(
    word: tl.tensor, COUNT: tl.constexpr, FROM: tl.constexpr, TO: tl.constexpr
) -> tl.tensor:
    moved = word >> (FROM - TO) if FROM > TO else word << (TO - FROM)
    return moved & ((2**COUNT - 1) << TO)


@triton.jit
def _nibble(word: tl.tensor, INDEX: tl.constexpr) -> tl.tensor:
    return ((word >> (4 * INDEX)) & 15).to(tl.float32)


@triton.jit
def _byte(word: tl.tensor, INDEX: tl.constexpr) -> tl.tensor:
    return ((word << (24 - 8 * INDEX)) >> 24).to(tl.float32)


@triton.jit
def _half(word: tl.tensor, INDEX: tl.constexpr) -> tl.tensor:
    return (word >> (16 * INDEX)).to(tl.int16).to(tl.float16, bitcast=True).to(tl.float32)
