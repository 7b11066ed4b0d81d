"""Weights repacked into panels: a few output columns side by side, along the whole depth."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backends.checkpoint.quantisation.formats import QUANTS, Blocks, Quant
from backends.checkpoint.tensors import FLOAT_TYPES, Chunk, Tensor, as_floats, joined
from backends.cpu.buffers import Slabs
from backends.cpu.quant_layout import QUADS, Field, block_type, fields_of
from backends.cpu.target import round_up


class Panels:
    """The rows of tensors that have one format, stacked. `packed` is [panels, bytes]."""

    def __init__(self, tensors: Sequence[Tensor], panel: int, slabs: Slabs) -> None:
        self.format = tensors[0].format
        self.quant = QUANTS.get(self.format)
        self.outputs = sum(tensor.shape[0] for tensor in tensors)
        self._panel = panel
        depth = tensors[0].shape[1]
        if self.quant:
            self._item, items = block_type(self.quant, panel), depth // self.quant.block
        else:
            self._item, items = FLOAT_TYPES[self.format], depth * panel
        shape = round_up(self.outputs, panel) // panel, items * self._item.itemsize
        self.packed = slabs.take(shape)

    def pack(self, tensors: Sequence[Tensor]) -> None:
        chunks, done = (chunk for tensor in tensors for chunk in tensor.chunks()), 0
        for chunk in _whole_panels(chunks, self._panel):
            room = self.packed[done : done + len(chunk) // self._panel]
            if isinstance(chunk, Blocks):
                self._pack_blocks(chunk, room.view(self._item))
            else:
                self._pack_floats(chunk, room)
            done += len(room)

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
        return as_floats(items.reshape(len(items), -1, self._panel)[panels, :, lanes])

    def _pack_floats(self, weights: NDArray[Any], room: NDArray[np.uint8]) -> None:
        halves = weights.reshape(len(room), 2, self._panel // 2, -1).transpose(1, 0, 3, 2)
        if self.format == "bfloat16":  # the tile takes the halves apart with a shift
            target = room.view(weights.dtype).reshape(*halves.shape[1:], 2).transpose(3, 0, 1, 2)
        else:
            target = (
                room.view(weights.dtype).reshape(*halves.shape[1:3], 2, -1).transpose(2, 0, 1, 3)
            )
        target[0], target[1] = halves

    def _pack_blocks(self, blocks: Blocks, room: NDArray[Any]) -> None:
        for name, array in (blocks.arrays() | {"codes": _pack_codes(blocks)}).items():
            room[name] = np.moveaxis(array.reshape(-1, self._panel, *array.shape[1:]), 1, -1)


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
