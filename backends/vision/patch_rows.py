"""What the towers share: patches on their way in, and squares of them on their way out."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from backends.checkpoint.tensors import Tensor
from backends.models.weights import Projection, Weights
from backends.ops.protocol import Device, LayerNorm, Matrix, Ops, Rows, Segment, Stage
from backends.protocol import Encoding, Floats


@dataclass(frozen=True, eq=False)
class PatchEmbedding:
    """A convolution whose windows do not overlap is a product with each patch's pixels."""

    matrix: Matrix
    patch_size: int
    width: int

    def embed(
        self, device: Device, grid: Floats, positions: Floats, segments: Sequence[Segment]
    ) -> Encoding[Rows]:
        """Both arrays are [lines, columns, ...]. The rows are in reading order."""
        with device.step() as step:
            x = step.run(self._project, step.upload(beside(grid, positions)), segments)
            step.wait(x)
        yield
        return x

    def _project(self, ops: Ops, x: Rows) -> Rows:
        pixels = 3 * self.patch_size**2
        positions = ops.columns(x, pixels, pixels + self.width)
        return ops.linear(ops.columns(x, 0, pixels), self.matrix, residual=positions)


@dataclass(frozen=True, eq=False)
class Norm:
    norm: LayerNorm

    def __call__(self, ops: Ops, x: Rows) -> Rows:
        return ops.layer_norm(x, self.norm)


class Squares:
    """A grid's patches, `size` by `size`. Those that fill no whole square are left out."""

    def __init__(self, lines: int, columns: int, size: int) -> None:
        numbers = np.arange(lines * columns).reshape(lines, columns)
        numbers = numbers[: lines // size * size, : columns // size * size]
        # For each place within a square, the row that each square has there.
        self._members = [
            numbers[y::size, x::size].ravel().tolist() for y, x in np.ndindex(size, size)
        ]

    def merge(self, device: Device, merger: Stage, x: Rows) -> Floats:
        """`merger` gets a row for each square, with its patches side by side."""
        segments = [Segment.of_encoder(len(self._members[0]))]
        with device.step() as step:
            joined = step.join([step.take(x, rows) for rows in self._members])
            return step.download(step.run(merger, joined, segments))


def beside(grid: Floats, positions: Floats) -> Floats:
    """A stage takes one array, so a row is a patch's pixels and then its position's embedding."""
    lines, columns, _ = grid.shape
    return np.concatenate([grid, positions], 2).reshape(lines * columns, -1)


def float_matrix(weights: Weights, values: Floats, bias: Floats | None = None) -> Matrix:
    tensor = Tensor(values.shape, "float32", lambda: iter([np.ascontiguousarray(values)]))
    return weights.stack([Projection(tensor, bias)])
