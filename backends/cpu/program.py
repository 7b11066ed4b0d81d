"""A list of kernel calls, recorded once for a shape and then run for any number of steps.

A program holds nothing of a request. Where it needs a step's memory, it has a placeholder: the
number of a region in the top byte, and an offset below. Each run fills in its own addresses.
"""

import struct
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backends.cpu.arguments import Instruction
from backends.cpu.buffers import CACHE_LINE, PADDING
from backends.cpu.tables import Table
from backends.cpu.target import round_up

REGION_SHIFT = 56
MAX_REGIONS = 16  # no real address, count or sensible float has such a top byte


def placeholder(region: int) -> int:
    return (region + 1) << REGION_SHIFT


class TapeRows:
    """A matrix of activations in region 0. When Python drops it, its room can be used again.

    That is safe because instructions run in the order of recording.
    """

    def __init__(self, count: int, width: int, offset: int, free: list[int]) -> None:
        self.count = count
        self.width = width
        self.stride = stride_for(width)
        self.offset = offset
        self.address = placeholder(0) + offset
        self._free = free

    def __del__(self) -> None:
        self._free.append(self.offset)

    def within(self, memory: NDArray[np.uint8]) -> NDArray[np.float32]:
        return np.ndarray(
            (self.count, self.width), np.float32, memory, self.offset, (self.stride, 4)
        )


class TapeColumns(TapeRows):
    """Some columns of other rows, whose room it keeps from being used again."""

    def __init__(self, whole: TapeRows, start: int, stop: int) -> None:
        super().__init__(whole.count, stop - start, whole.offset + 4 * start, free=[])
        self.stride = whole.stride
        self._whole = whole


def stride_for(width: int) -> int:
    return round_up(4 * width, CACHE_LINE) + 4 * PADDING


class Tape:
    """A program that is being recorded."""

    def __init__(self) -> None:
        self.memory_bytes = 0
        self.instructions: list[bytes] = []
        self.tables: list[Table] = []  # the regions from 1 on
        self._free: defaultdict[int, list[int]] = defaultdict(list)

    def rows(self, count: int, width: int) -> TapeRows:
        size = count * stride_for(width)
        free = self._free[size]
        if not free:
            free.append(self.memory_bytes)
            self.memory_bytes += size
        return TapeRows(count, width, free.pop(), free)

    def integers(self, count: int, width: int) -> TapeRows:
        return self.rows(count, 2 * width)

    def table(self, table: Table) -> int:
        """A placeholder for the address of one of the step's tables."""
        if table not in self.tables:
            self.tables.append(table)
        return placeholder(1 + self.tables.index(table))

    def add(self, kernel: int, tasks: int, record: tuple[Any, ...]) -> None:
        self.instructions.append(encode_instruction(kernel, tasks, record))


def encode_instruction(kernel: int, tasks: int, record: tuple[Any, ...]) -> bytes:
    fields = (*Instruction(kernel, tasks, 8 * len(record)), *record)
    layout = "".join(["d" if type(field) is float else "q" for field in fields])
    return struct.pack(layout, *fields)


class Program:
    def __init__(self, tape: Tape, x: TapeRows, result: TapeRows) -> None:
        if len(tape.tables) >= MAX_REGIONS:
            raise ValueError("a stage needs more tables than a program can address")
        self.x = x
        self.result = result
        self.tables = tape.tables
        self.memory_bytes = tape.memory_bytes
        self.instructions = len(tape.instructions)
        self._code = np.frombuffer(b"".join(tape.instructions), np.int64)
        regions = (self._code >> REGION_SHIFT) - 1
        self._holes = np.flatnonzero((regions >= 0) & (regions < MAX_REGIONS))
        self._regions = regions[self._holes]
        self._offsets = self._code[self._holes] & (1 << REGION_SHIFT) - 1

    def code_for(self, addresses: Sequence[int]) -> NDArray[np.int64]:
        code = self._code.copy()
        code[self._holes] = np.array(addresses, np.int64)[self._regions] + self._offsets
        return code
