"""A matrix as the kernels take it: runs of panels, one for each format that it mixes."""

from collections.abc import Sequence

from backends.cpu.buffers import CpuVector, address_of
from backends.cpu.object_code import ObjectCode
from backends.cpu.panels import Panels


class Part:
    """The panels of one format, and the arguments of the kernel that multiplies by them."""

    def __init__(self, panels: Panels, kernel: int, first_output: int) -> None:
        self.panels = panels
        self.quant = panels.quant
        self.kernel = kernel
        self.address = address_of(panels.packed)
        self.count, self.panel_bytes = panels.packed.shape
        self.column = 4 * first_output  # in bytes


class Matrix:
    def __init__(
        self,
        runs: Sequence[Panels],
        bias: CpuVector | None,
        has_outliers: bool,
        library: ObjectCode,
    ) -> None:
        self.bias = bias
        self.has_outliers = has_outliers
        self.outputs = 0
        self.parts: list[Part] = []
        for panels in runs:
            kernel = library.address(f"linear_{panels.format}")
            self.parts.append(Part(panels, kernel, first_output=self.outputs))
            self.outputs += panels.outputs
