"""Weights repacked into panels: a few output columns side by side, along the whole depth."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backends.checkpoint.quantisation.formats import QUANTS, Blocks, Quant
from backends.checkpoint.tensors import FLOAT_TYPES, Chunk, Tensor, as_floats, joined
from backends.cpu.buffers import SlabAllocator
from backends.cpu.quant_layout import QUADS, BitField, bit_fields, block_type
from backends.cpu.target import round_up


class Panels:
    """The rows of tensors that have one format, stacked. `packed` is [panels, bytes]."""

    def __init__(self, tensors: Sequence[Tensor], panel: int, slabs: SlabAllocator) -> None:
        self.format = tensors[0].format
        self.quant = QUANTS.get(self.format)
        self.outputs = sum(tensor.shape[0] for tensor in tensors)
        self._panel = panel
        depth = tensors[0].shape[1]
        if self.quant:
            self._dtype = block_type(self.quant, panel)
            items = depth // self.quant.block
        else:
            self._dtype = FLOAT_TYPES[self.format]
            items = depth * panel
        panels = round_up(self.outputs, panel) // panel
        self.packed = slabs.take((panels, items * self._dtype.itemsize))

    def pack(self, tensors: Sequence[Tensor]) -> None:
        chunks = (chunk for tensor in tensors for chunk in tensor.chunks())
        done = 0
        for chunk in _whole_panels(chunks, self._panel):
            out = self.packed[done : done + len(chunk) // self._panel]
            if isinstance(chunk, Blocks):
                self._pack_blocks(chunk, out.view(self._dtype))
            else:
                self._pack_floats(chunk, out)
            done += len(out)

    def rows(self, indices: Sequence[int]) -> NDArray[np.float32]:
        """Reads rows back, so that a tied embedding needs no second copy."""
        panels, lanes = np.divmod(np.asarray(indices), self._panel)
        items = self.packed.view(self._dtype)
        if self.quant:
            arrays = {name: items[name][panels, ..., lanes] for name in self._dtype.names or ()}
            codes = _unpack_codes(arrays.pop("codes"), self.quant)
            return Blocks(self.quant, codes, **arrays).floats()
        if self.format == "bfloat16":  # its two halves are interleaved
            halves, lanes = np.divmod(lanes, self._panel // 2)
            lanes = 2 * lanes + halves
        return as_floats(items.reshape(len(items), -1, self._panel)[panels, :, lanes])

    def _pack_floats(self, weights: NDArray[Any], out: NDArray[np.uint8]) -> None:
        panels = len(out)
        lanes = self._panel // 2
        # Both the source and the target are viewed as [half, panels, depth, lanes].
        source = weights.reshape(panels, 2, lanes, -1).transpose(1, 0, 3, 2)
        target = out.view(weights.dtype)
        if self.format == "bfloat16":  # interleaved, so that the tile splits them with a shift
            target = target.reshape(panels, -1, lanes, 2).transpose(3, 0, 1, 2)
        else:
            target = target.reshape(panels, -1, 2, lanes).transpose(2, 0, 1, 3)
        for half in (0, 1):
            target[half] = source[half]

    def _pack_blocks(self, blocks: Blocks, out: NDArray[Any]) -> None:
        arrays = blocks.arrays()
        quads = np.ascontiguousarray(arrays.pop("codes")).view(np.uint32)
        for name, array in arrays.items():
            self._interleave(array, out[name])
        for field in bit_fields(blocks.quant, 0):
            words = _pack_plane(quads, field).reshape(*quads.shape[:2], -1, field.bits)
            self._interleave(words, out["codes"][..., field.word : field.word + field.bits, :])

    def _interleave(self, rows: NDArray[Any], out: NDArray[Any]) -> None:
        """From [rows, ...] to [panels, ..., panel]."""
        by_panel = rows.reshape(-1, self._panel, *rows.shape[1:])
        out[...] = by_panel.transpose(0, *range(2, by_panel.ndim), 1)


def _whole_panels(chunks: Iterable[Chunk], panel: int) -> Iterator[Chunk]:
    """The same rows, cut at multiples of a panel. The last panel is filled up with repeats."""
    leftover = None
    for chunk in chunks:
        rows = chunk if leftover is None else joined([leftover, chunk])
        whole = len(rows) - len(rows) % panel
        if whole:
            yield rows[:whole]
        leftover = rows[whole:] if whole < len(rows) else None
    if leftover is not None:
        yield leftover[np.arange(panel) % len(leftover)]


def _pack_plane(quads: NDArray[np.uint32], field: BitField) -> NDArray[np.uint32]:
    """Takes those bits of every quad, and merges neighbours until their bytes are full."""
    words = quads >> np.uint32(field.code_shift) if field.code_shift else quads
    words = words & np.uint32(_mask(field))
    bits = field.bits
    while bits < 8:
        pairs = words.view(np.uint64)
        pairs |= pairs >> np.uint64(32 - bits)
        words = pairs.astype(np.uint32)
        bits *= 2
    return words


def _unpack_codes(words: NDArray[np.uint32], quant: Quant) -> NDArray[np.uint8]:
    if quant.bits == 8:  # each word is a quad as it is
        return np.ascontiguousarray(words).view(np.uint8).reshape(*words.shape[:2], -1)
    # One pass for the low bits of all quads, and one for the high.
    quads = np.zeros((*words.shape[:-1], QUADS), np.uint32)
    for plane in zip(*(bit_fields(quant, quad) for quad in range(QUADS)), strict=True):
        shifts = np.array([field.word_shift for field in plane], np.uint32)
        shifted = words[..., [field.word for field in plane]] >> shifts
        quads |= (shifted & _mask(plane[0])) << plane[0].code_shift
    return quads.view(np.uint8).reshape(*words.shape[:2], -1)


def _mask(field: BitField) -> int:
    """The field's low bits, in each byte of a word."""
    return ((1 << field.bits) - 1) * 0x01010101
