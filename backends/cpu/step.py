"""One pass on the CPU. Between its stages, activations are NumPy arrays."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from backends.cpu.buffers import address_of, aligned_empty, aligned_zeros
from backends.cpu.matrix import Matrix
from backends.cpu.program import Program
from backends.cpu.sampler import CpuSampler
from backends.cpu.tables import BatchShape, Tables
from backends.cpu.thread_pool import ThreadPool
from backends.cpu.workspace import Workspace
from backends.ops.protocol import Segment, Stage, token_ids
from backends.ops.sampling import ReadyToken
from backends.protocol import PendingToken, SamplingParams

Floats = NDArray[np.float32]
ProgramFor = Callable[[Stage, tuple[int, ...], BatchShape], Program]


class CpuStep:
    def __init__(
        self,
        program_for: ProgramFor,
        encoder_program_for: ProgramFor,
        workspace: Workspace,
        thread_pool: ThreadPool,
        sampler: CpuSampler,
    ) -> None:
        self._program_for = program_for
        self._encoder_program_for = encoder_program_for
        self._workspace = workspace
        self._thread_pool = thread_pool
        self._sampler = sampler

    def embed(self, table: Matrix, tokens: Sequence[int | PendingToken]) -> Floats:
        return table.parts[0].panels.rows(token_ids(tokens))

    def upload(self, values: Floats) -> Floats:
        return values

    def download(self, x: Floats) -> Floats:
        return x.copy()

    def wait(self, x: Floats) -> None:
        """`run` has waited already."""

    def run(self, stage: Stage, x: Floats, segments: Sequence[Segment] = ()) -> Floats:
        batch = BatchShape.of(segments)
        if segments and not segments[0].cache.tables:
            program = self._encoder_program_for(stage, x.shape, batch)
            with self._workspace.lend(program.memory_bytes, segments) as memory:
                return self._execute(program, memory, x, segments).copy()
        program = self._program_for(stage, x.shape, batch)
        size = program.memory_bytes
        # A stage with no segments is a head. Its logits are megabytes, and it writes them all.
        memory = aligned_zeros((size,), np.uint8) if segments else aligned_empty(size)
        return self._execute(program, memory, x, segments)

    def _execute(
        self, program: Program, memory: NDArray[np.uint8], x: Floats, segments: Sequence[Segment]
    ) -> Floats:
        program.x.within(memory)[:] = x
        tables = Tables(segments)
        regions = [address_of(memory), *map(tables.address, program.tables)]
        self._thread_pool.run(program.code_for(regions), program.instructions)
        return program.result.within(memory)

    def take(self, x: Floats, rows: Sequence[int]) -> Floats:
        return x[list(rows)]

    def put(self, x: Floats, rows: Sequence[int], values: Floats) -> Floats:
        x[list(rows)] = values
        return x

    def join(self, parts: Sequence[Floats]) -> Floats:
        return np.concatenate(parts, 1)

    def sample(self, logits: Floats, row_params: Sequence[SamplingParams]) -> list[ReadyToken]:
        return list(map(ReadyToken, self._sampler.sample(logits, row_params)))
