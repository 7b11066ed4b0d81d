"""Weights repacked into panels: a few output columns side by side, along the whole depth."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backends.checkpoint.quants import QUANTS, Blocks, Quant
from backends.checkpoint.tensors import FLOAT_TYPES, Chunk, Tensor, joined
from backends.cpu.quant_layout import QUADS, Field, block_type, fields_of
from backends.cpu.target import round_up


class Panels:
    """The rows of tensors that have one format, stacked. `packed` is [panels, bytes]."""

    packed: NDArray[np.uint8]

    def __init__(self, tensors: Sequence[Tensor], panel: int) -> None:
        self.format = tensors[0].format
        self.quant = QUANTS.get(self.format)
        self.outputs = sum(tensor.shape[0] for tensor in tensors)
        self._panel = panel
        depth = tensors[0].shape[1]
        if self.quant:
            self._item, items = block_type(self.quant, panel), depth // self.quant.block
        else:
            self._item, items = FLOAT_TYPES[self.format], depth * panel
        self.shape = round_up(self.outputs, panel) // panel, items * self._item.itemsize

    def pack(self, tensors: Sequence[Tensor]) -> Iterator[NDArray[np.uint8]]:
        """The bytes of `packed`, some panels at a time."""
        chunks = (chunk for tensor in tensors for chunk in tensor.chunks())
        for chunk in _whole_panels(chunks, self._panel):
            packed = self._pack_blocks(chunk) if isinstance(chunk, Blocks) else self._pack(chunk)
            yield packed.view(np.uint8).reshape(-1, self.shape[1])

    def rows(self, indices: Sequence[int]) -> NDArray[Any]:
        """Reads rows back, so that a tied embedding needs no second copy."""
        panels, lanes = np.divmod(np.asarray(indices), self._panel)
        items = self.packed.view(self._item)
        if self.quant:
            arrays = {name: items[name][panels, ..., lanes] for name in self._item.names or ()}
            return Blocks(
                self.quant, _unpack_codes(arrays.pop("codes"), self.quant), **arrays
            ).floats()
        if self.format == "bfloat16":
            halves, lanes = np.divmod(lanes, self._panel // 2)
            lanes = 2 * lanes + halves
        return items.reshape(len(items), -1, self._panel)[panels, :, lanes]

    def _pack(self, weights: NDArray[Any]) -> NDArray[Any]:
        bits = weights.view(f"u{weights.itemsize}")  # NumPy copies its own types much faster
        halves = bits.reshape(-1, 2, self._panel // 2, bits.shape[1])
        interleaved = self.format == "bfloat16"  # the tile takes the halves apart with a shift
        return np.ascontiguousarray(halves.transpose((0, 3, 2, 1) if interleaved else (0, 3, 1, 2)))

    def _pack_blocks(self, blocks: Blocks) -> NDArray[Any]:
        packed = np.empty((len(blocks) // self._panel, blocks.codes.shape[1]), self._item)
        for name, array in (blocks.arrays() | {"codes": _pack_codes(blocks)}).items():
            packed[name] = np.moveaxis(array.reshape(-1, self._panel, *array.shape[1:]), 1, -1)
        return packed


def _whole_panels(chunks: Iterable[Chunk], panel: int) -> Iterator[Chunk]:
    """The same rows, cut at multiples of a panel. The last panel is filled up with repeats."""
    left = None
    for chunk in chunks:
        rows = joined([left, chunk]) if left is not None and len(left) else chunk
        whole = len(rows) - len(rows) % panel
        if whole:
            yield rows[:whole]
        left = rows[whole:]
    if left is not None and len(left):
        yield left[np.arange(panel) % len(left)]


def _pack_codes(blocks: Blocks) -> NDArray[np.uint32]:
    """[rows, blocks, runs, words]"""
    quads = np.ascontiguousarray(blocks.codes).view(np.uint32)
    quads = quads.reshape(*quads.shape[:2], -1, QUADS)
    if blocks.quant.bits == 8:
        return quads
    words = np.zeros((blocks.quant.bits, *quads.shape[:-1]), np.uint32)
    for quad in range(QUADS):
        for field in fields_of(blocks.quant, quad):
            words[field.word] |= ((quads[..., quad] >> field.weight) & _mask(field)) << field.shift
    return np.moveaxis(words, 0, -1)


def _unpack_codes(words: NDArray[np.uint32], quant: Quant) -> NDArray[np.uint8]:
    # One pass for the low bits of all quads, and one for the high.
    quads = np.zeros((*words.shape[:-1], QUADS), np.uint32)
    for plane in zip(*(fields_of(quant, quad) for quad in range(QUADS)), strict=True):
        shifts = np.array([field.shift for field in plane], np.uint32)
        shifted = words[..., [field.word for field in plane]] >> shifts
        quads |= (shifted & _mask(plane[0])) << plane[0].weight
    return quads.view(np.uint8).reshape(*words.shape[:2], -1)


def _mask(field: Field) -> int:
    return ((1 << field.bits) - 1) * 0x01010101
