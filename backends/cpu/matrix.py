"""Weights repacked into panels: a few output columns side by side, along the whole depth."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backends.checkpoint.tensors import FLOAT_TYPES, Tensor
from backends.cpu.buffers import Constant, address_of, aligned_zeros
from backends.cpu.library import Library
from backends.cpu.target import round_up
from backends.protocol import LoadError


class FloatPanels:
    def __init__(self, tensors: Sequence[Tensor], panel: int) -> None:
        self.format = tensors[0].format
        if self.format not in FLOAT_TYPES:
            raise LoadError(f"the CPU kernels cannot run weights of type {self.format}")
        self.outputs = sum(tensor.shape[0] for tensor in tensors)
        self._panel = panel
        count, depth = round_up(self.outputs, panel) // panel, tensors[0].shape[1]
        self.packed = aligned_zeros((count, depth, panel), FLOAT_TYPES[self.format])
        done = 0
        for tensor in tensors:
            self._fill(done, tensor.read())
            done += tensor.shape[0]
        self.packed.flags.writeable = False

    def _fill(self, first: int, weights: NDArray[Any]) -> None:
        panels, lanes = self._locate(np.arange(first, first + len(weights)))
        bits = f"u{weights.itemsize}"  # NumPy copies its own types much faster than bfloat16
        self.packed.view(bits)[panels, :, lanes] = weights.view(bits)

    def rows(self, indices: Sequence[int]) -> NDArray[Any]:
        panels, lanes = self._locate(np.asarray(indices))
        return self.packed[panels, :, lanes]

    def _locate(self, rows: NDArray[np.intp]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        panels, lanes = np.divmod(rows, self._panel)
        if self.format == "bfloat16":  # the tile wants the two halves interleaved
            halves, lanes = np.divmod(lanes, self._panel // 2)
            lanes = 2 * lanes + halves
        return panels, lanes


@dataclass(frozen=True)
class Part:
    """Neighbouring outputs that have one format, with what a call needs close at hand."""

    panels: FloatPanels
    kernel: int
    address: int
    count: int
    panel_bytes: int
    column: int  # the byte offset of its first output in a row


class Matrix:
    def __init__(
        self, tensors: Sequence[Tensor], bias: Constant | None, panel: int, library: Library
    ) -> None:
        self.bias = bias
        self.outputs = 0
        self.parts: list[Part] = []
        for stored_as, alike in groupby(tensors, lambda tensor: tensor.format):
            panels = FloatPanels(list(alike), panel)
            packed, kernel = panels.packed, library.address(f"linear_{stored_as}")
            self.parts.append(
                Part(
                    panels,
                    kernel,
                    address_of(packed),
                    len(packed),
                    packed[0].nbytes,
                    4 * self.outputs,
                )
            )
            self.outputs += panels.outputs
