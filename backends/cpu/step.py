"""One forward pass on the CPU. Between its stages, activations are NumPy arrays."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backends.cpu.buffers import address_of, aligned_zeros
from backends.cpu.layout import Layout
from backends.cpu.matrix import Matrix
from backends.cpu.program import Program
from backends.cpu.team import Team
from backends.ops import sampling
from backends.ops.protocol import Segment, Stage
from backends.protocol import Choice, Pick


class CpuStep:
    def __init__(self, program_for: Callable[..., Program], team: Team) -> None:
        self._program_for = program_for
        self._team = team
        self._choices: list[Choice] = []

    def embed(self, table: Matrix, tokens: Sequence[int]) -> NDArray[Any]:
        return table.parts[0].panels.rows(tokens)

    def lay_out(self, segments: Sequence[Segment]) -> Layout:
        return Layout(segments)

    def run(self, stage: Stage, x: NDArray[Any], *layouts: Layout) -> NDArray[np.float32] | None:
        program = self._program_for(stage, x.shape, *(layout.shape for layout in layouts))
        memory = aligned_zeros((program.memory_bytes,), np.uint8)
        program.x.within(memory)[:] = x
        tables = (address for layout in layouts for address in layout.addresses)
        self._team.run(program.code_for([address_of(memory), *tables]), program.instructions)
        return program.result.within(memory) if program.result else None

    def take(self, x: NDArray[np.float32], rows: Sequence[int]) -> NDArray[np.float32]:
        return x[list(rows)]

    def choose(self, logits: NDArray[np.float32], picks: Sequence[Pick]) -> None:
        self._choices += map(sampling.choose, logits, picks)

    def finish(self) -> list[Choice]:
        return self._choices
