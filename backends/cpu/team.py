"""The threads that run a program.

A whole stack of layers is one call, so it takes the interpreter lock back once and wakes the
threads once.
"""

import ctypes
import sys
import threading
import weakref
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backends.cpu.arguments import COUNTER_BYTES, Run
from backends.cpu.buffers import address_of
from backends.cpu.object_code import ObjectCode

_KERNEL = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)


@dataclass(frozen=True)
class _ProgramRun:
    """One run of a program. A late thread may still read it after the run has returned."""

    run: Any
    record: int
    keeps_alive: tuple[object, ...]

    def join_in(self, thread: int) -> None:
        self.run(self.record, 0, 0, thread)


class Team:
    """The caller of `run` is thread 0; the others sleep between programs."""

    def __init__(self, library: ObjectCode, threads: int) -> None:
        self.threads = threads
        self._library = library
        self._run = _KERNEL(library.address("run"))
        self._yield_thread = _yield_function()
        self._inboxes: list[SimpleQueue[_ProgramRun | None]] = []
        for thread in range(1, threads):
            inbox: SimpleQueue[_ProgramRun | None] = SimpleQueue()
            self._inboxes.append(inbox)
            name = f"kernels-{thread}"
            threading.Thread(target=_help, args=(inbox, thread), name=name, daemon=True).start()
            weakref.finalize(self, inbox.put, None)

    def run(self, code: NDArray[np.int64], instructions: int) -> None:
        shared = np.zeros(
            (1 + instructions, COUNTER_BYTES // 8), np.int64
        )  # the record, then counters
        at = address_of(shared)
        record = Run(address_of(code), instructions, at + COUNTER_BYTES, self._yield_thread)
        shared[0, : len(record)] = record
        program_run = _ProgramRun(self._run, at, (self._library, code, shared))
        for inbox in self._inboxes:
            inbox.put(program_run)
        program_run.join_in(0)


def _help(inbox: SimpleQueue[_ProgramRun | None], thread: int) -> None:
    while (program_run := inbox.get()) is not None:
        program_run.join_in(thread)


def _yield_function() -> int:
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value or 0
