"""How quantised weights lie on the card, and how a kernel expands them.

A row is cut into steps of 128 weights, and a step into 8 runs of 16, each the depth of one
tensor-core instruction. Word j of a step holds code j of all 8 runs, so a thread finds in a few
words all that the instructions ask of it. Every format has the same arrays:

    low     [steps, outputs, 16]  each code's low four bits
    high    [steps, outputs, 16]  its other bits, if it has any
    groups  [steps, 2, outputs]   eight bytes: four float16 scales, or a K format's multipliers
    blocks  [blocks, outputs]     a K format's float16 scale and offset
"""

from dataclasses import dataclass

import torch
import triton
import triton.language as tl

from backends.checkpoint.quantisation.formats import Blocks, Quant
from backends.torch.transfer import upload

STEP = tl.constexpr(128)
RUN = tl.constexpr(16)
RUNS = tl.constexpr(8)
STEPS_PER_BLOCK = tl.constexpr(2)
OUTPUT_PADDING = 128  # the widest tile, which so needs no mask
_WORD_TYPES = {1: torch.uint8, 2: torch.int16, 4: torch.int32}  # by the bits of each code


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
        def array(*shape: int, dtype: torch.dtype = torch.int32) -> torch.Tensor:
            return torch.zeros(shape, dtype=dtype, device=device)

        steps = triton.cdiv(inputs, STEP.value)
        outputs += -outputs % OUTPUT_PADDING
        high = None
        if quant.bits > 4:
            high = array(steps, outputs, RUN.value, dtype=_WORD_TYPES[quant.bits - 4])
        blocks = array(inputs // quant.block, outputs) if quant.has_multipliers else None
        return cls(quant, array(steps, outputs, RUN.value), high, array(steps, 2, outputs), blocks)

    def fill(self, first_row: int, source: Blocks) -> None:
        """The packing is done on the device, which is far quicker at it."""
        rows = slice(first_row, first_row + len(source))
        arrays = {
            name: upload(array, self.low.device).flatten(1)
            for name, array in source.arrays().items()
        }
        codes = _by_step(arrays["codes"], STEP.value)
        self.low[:, rows] = _words(codes & 15, bits=4)
        if self.high is not None:
            self.high[:, rows] = _words(codes >> 4, self.quant.bits - 4)

        names = ["scale"]
        if self.blocks is not None:
            offset = arrays.get("offset", torch.zeros_like(arrays["scale"]))
            pairs = torch.stack([arrays["scale"].T, offset.T], 2)
            self.blocks[:, rows] = pairs.flatten().view(torch.int32).view(-1, len(source))
            names = [name for name in arrays if name.endswith("multipliers")]
        per_step = STEP.value // self.quant.group
        groups = torch.cat([_by_step(arrays[name], per_step) for name in names], 2)
        self.groups[:, :, rows] = groups.contiguous().view(torch.int32).transpose(1, 2)

    def arguments(self) -> dict[str, object]:
        """For `load_step` and `expand_run`."""
        return {
            "weights": self.low,
            "high": self.high,
            "groups": self.groups,
            "blocks": self.blocks,
            "padded_outputs": self.low.shape[1],
            # The float 2^bits. As a constant, it would cost each weight an instruction more.
            "exponent": (127 + self.quant.bits) << 23,
            "BITS": self.quant.bits,
            "ZERO": self.quant.zero,
            "GROUP": self.quant.group,
        }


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
    low_words = tl.load(low + start * RUN + words)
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
    if HAS_BLOCKS:
        slope = _half(block_word, 0) * _byte(group_words[group // 4], group % 4)
    else:
        slope = _half(group_words[group // 2], group % 2)
    intercept = slope * -(2**BITS + ZERO)
    if ZERO == 0:
        intercept -= _half(block_word, 1) * _byte(group_words[1], group)

    # At the top of the mantissa of 2^BITS, a code makes the float 2^BITS + code. That spares the
    # card its slow conversion of an integer.
    bits = exponent | _move_bits(low, 4, INDEX * 4, 23 - BITS)
    if BITS > 4:
        bits |= _move_bits(high, BITS - 4, INDEX * (BITS - 4), 27 - BITS)
    return tl.fma(bits.to(tl.float32, bitcast=True), slope[:, None], intercept[:, None])


@triton.jit
def _move_bits(
    word: tl.tensor, COUNT: tl.constexpr, FROM: tl.constexpr, TO: tl.constexpr
) -> tl.tensor:
    moved = word >> (FROM - TO) if FROM > TO else word << (TO - FROM)
    return moved & ((2**COUNT - 1) << TO)


@triton.jit
def _byte(word: tl.tensor, INDEX: tl.constexpr) -> tl.tensor:
    return ((word << (24 - 8 * INDEX)) >> 24).to(tl.float32)


@triton.jit
def _half(word: tl.tensor, INDEX: tl.constexpr) -> tl.tensor:
    return (word >> (16 * INDEX)).to(tl.int16).to(tl.float16, bitcast=True).to(tl.float32)
