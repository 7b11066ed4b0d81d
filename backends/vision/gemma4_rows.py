"""What Gemma 4's two kinds of tower share: positions at the start, a projection at the end."""

from dataclasses import dataclass

import numpy as np

from backends.models.weights import Weights
from backends.ops.protocol import Device, Matrix, Ops, Rows
from backends.protocol import Floats


@dataclass(frozen=True)
class PositionTables:
    of_columns: Floats  # [positions, width]
    of_lines: Floats

    def of(self, grid: Floats) -> Floats:
        """[lines, columns, width]"""
        lines, columns, _ = grid.shape
        return self.of_columns[:columns] + self.of_lines[:lines, None]


@dataclass(frozen=True, eq=False)
class Projector:
    epsilon: float
    matrix: Matrix
    embedding_scale: float  # the decoder applies it to all rows, but it is meant only for tokens

    def __call__(self, device: Device, features: Floats) -> Floats:
        """The norm comes before the upload, since the features need not fit in float16."""
        normed = features / np.sqrt(np.square(features).mean(1, keepdims=True) + self.epsilon)
        with device.step() as step:
            rows = step.download(step.run(self._project, step.upload(normed)))
        return rows / np.float32(self.embedding_scale)

    def _project(self, ops: Ops, x: Rows) -> Rows:
        return ops.linear(x, self.matrix)


def load_projector(weights: Weights, width: int, text_width: int, epsilon: float) -> Projector:
    matrix = weights.matrix({"embed_vision.embedding_projection": text_width}, width)
    return Projector(epsilon, matrix, text_width**0.5)
