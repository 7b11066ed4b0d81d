"""The threads that run a program.

A whole stack of layers is one call, so it takes the interpreter lock back once and wakes the
threads once.
"""

import ctypes
import sys
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from queue import SimpleQueue

import numpy as np
from numpy.typing import NDArray

from backends.cpu.arguments import COUNTER_BYTES, ProgramArgs
from backends.cpu.buffers import address_of
from backends.cpu.object_code import ObjectCode

_KERNEL = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)  # record, task, tasks, thread


@dataclass(frozen=True)
class _ProgramRun:
    """One run of a program. A late thread may still read it after the run has returned."""

    run: Callable[[int, int, int, int], None]
    record: int
    keeps_alive: tuple[object, ...]

    def execute(self, thread: int) -> None:
        self.run(self.record, 0, 0, thread)


class ThreadPool:
    """The caller of `run` is thread 0; the others sleep between programs."""

    def __init__(self, library: ObjectCode, threads: int) -> None:
        self.threads = threads
        self._library = library
        self._run = _KERNEL(library.address("run"))
        self._yield_thread = _yield_function()
        self._queues: list[SimpleQueue[_ProgramRun | None]] = []
        for thread in range(1, threads):
            queue: SimpleQueue[_ProgramRun | None] = SimpleQueue()
            self._queues.append(queue)
            name = f"kernels-{thread}"
            threading.Thread(target=_worker, args=(queue, thread), name=name, daemon=True).start()
            weakref.finalize(self, queue.put, None)

    def run(self, code: NDArray[np.int64], instructions: int) -> None:
        # The first row holds the record, and each later row the counters of one instruction.
        shared = np.zeros((1 + instructions, COUNTER_BYTES // 8), np.int64)
        address = address_of(shared)
        record = ProgramArgs(
            address_of(code), instructions, address + COUNTER_BYTES, self._yield_thread
        )
        shared[0, : len(record)] = record
        program_run = _ProgramRun(self._run, address, keeps_alive=(self._library, code, shared))
        for queue in self._queues:
            queue.put(program_run)
        program_run.execute(0)


def _worker(queue: SimpleQueue[_ProgramRun | None], thread: int) -> None:
    while (program_run := queue.get()) is not None:
        program_run.execute(thread)


def _yield_function() -> int:
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value or 0
