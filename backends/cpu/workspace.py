"""The memory in which an encoder's stages run.

Fresh memory for each stage would cost a third of a small encoder's time in page faults, so it is
kept. It is wiped before other segments get it, so no pass can read what another's rows left.
"""

import weakref
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from backends.cpu.buffers import HUGE_PAGE, aligned_zeros
from backends.cpu.target import round_up
from backends.ops.protocol import Segment

IDLE_BYTES = 64 * 2**20  # more than this is kept only while its segments live


class _Kept(NamedTuple):
    memory: NDArray[np.uint8]
    written: int  # the bytes past these are zero
    segments: list[weakref.ref[Segment]]


class Workspace:
    def __init__(self) -> None:
        # It is empty while the memory is lent, so that a second thread gets memory of its own.
        self._kept: deque[_Kept] = deque(maxlen=1)

    @contextmanager
    def lend(self, size: int, segments: Sequence[Segment]) -> Iterator[NDArray[np.uint8]]:
        memory, written = self._take(size, segments)
        yield memory
        on_death = self._drop if len(memory) > IDLE_BYTES else None
        owners = [weakref.ref(segment, on_death) for segment in segments]
        self._kept.append(_Kept(memory, max(written, size), owners))

    def _take(self, size: int, segments: Sequence[Segment]) -> tuple[NDArray[np.uint8], int]:
        with suppress(IndexError):
            memory, written, owners = self._kept.pop()
            if size <= len(memory):
                if [owner() for owner in owners] == list(segments):
                    return memory, written
                memory[:written] = 0
                return memory, 0
        return aligned_zeros((round_up(size, HUGE_PAGE),), np.uint8, to=HUGE_PAGE), 0

    def _drop(self, _: object) -> None:
        self._kept.clear()
