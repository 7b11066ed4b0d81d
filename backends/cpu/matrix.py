"""A matrix as the kernels take it: runs of panels, one for each format that it mixes."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np

from backends.checkpoint.tensors import Tensor
from backends.cpu.buffers import Constant, address_of, aligned_zeros
from backends.cpu.library import Library
from backends.cpu.panels import Panels


class Part:
    """Panels, with what a call needs close at hand."""

    def __init__(self, panels: Panels, kernel: int, first_output: int) -> None:
        self.panels, self.quant, self.kernel = panels, panels.quant, kernel
        self.address = address_of(panels.packed)
        self.count, self.panel_bytes = panels.shape
        self.column = 4 * first_output  # in bytes


class Matrix:
    def __init__(
        self, tensors: Sequence[Tensor], bias: Constant | None, panel: int, library: Library
    ) -> None:
        self.bias = bias
        self.outputs = 0
        self.parts: list[Part] = []
        for stored_as, group in groupby(tensors, lambda tensor: tensor.format):
            alike = list(group)
            panels = Panels(alike, panel)
            panels.packed, done = aligned_zeros(panels.shape, np.uint8), 0
            for packed in panels.pack(alike):
                panels.packed[done : done + len(packed)] = packed
                done += len(packed)
            self.parts.append(Part(panels, library.address(f"linear_{stored_as}"), self.outputs))
            self.outputs += panels.outputs
