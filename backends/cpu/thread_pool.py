"""The threads that run a program.

A whole stack of layers is one call, so the caller takes the interpreter lock back once. The other
threads never take it: they sleep and wake in the kernels' code, where dozens can start at once.
"""

import ctypes
import sys
import threading
import weakref
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backends.cpu.arguments import COUNTER_BYTES, STOP, PoolArgs, ProgramArgs
from backends.cpu.buffers import address_of, aligned_zeros
from backends.cpu.object_code import ObjectCode

_KERNEL = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)  # record, task, tasks, thread
# Python's locks are the one kind that every system has. These calls need no interpreter lock.
_new_lock = ctypes.CFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
_free_lock = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(("PyThread_free_lock", ctypes.pythonapi))
_acquire_lock = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(
    ("PyThread_acquire_lock", ctypes.pythonapi)
)
_release_lock = ctypes.pythonapi.PyThread_release_lock

Integers = NDArray[np.int64]


class ThreadPool:
    """The caller of `run` is thread 0; the others sleep between programs."""

    def __init__(self, library: ObjectCode, threads: int) -> None:
        team = _Team(library, threads)
        self._run = team.run
        weakref.finalize(self, team.stop).atexit = False
        for thread in range(1, threads):
            follow = partial(team.follow, thread)
            threading.Thread(target=follow, name=f"kernels-{thread}", daemon=True).start()

    def run(self, code: Integers, instructions: int) -> None:
        self._run(code, instructions)


class _Team:
    """The threads' own memory, which lives for as long as any of them.

    It holds counters and addresses, and never a pass's rows.
    """

    def __init__(self, library: ObjectCode, threads: int) -> None:
        # Programs that a late thread may still be reading, by the address of their record.
        self.finished: dict[int, tuple[Integers, Integers]] = {}
        self._held = np.zeros(threads, np.int64)
        self._library = library
        self._lead = _KERNEL(library.address("lead"))
        self._follow = _KERNEL(library.address("follow"))
        self._counters = _counters(1 + threads)
        self._locks = np.array([0, *(_taken_lock() for _ in range(1, threads))], np.int64)
        record = PoolArgs(
            threads=threads,
            current=address_of(self._counters[0]),
            wake_ups=address_of(self._counters[1]),
            held=address_of(self._held),
            locks=address_of(self._locks),
            acquire_lock=_address_of_function(_acquire_lock),
            release_lock=_address_of_function(_release_lock),
            yield_thread=_address_of_function(_yield_function()),
        )
        self._record = np.array(record, np.int64)
        self._address = address_of(self._record)

    def run(self, code: Integers, instructions: int) -> None:
        self._free_finished()
        # The first row holds the record, and each later row the counters of one instruction.
        shared = _counters(1 + instructions)
        address = address_of(shared)
        record = ProgramArgs(address_of(code), instructions, address + COUNTER_BYTES)
        shared[0, : len(record)] = record
        try:
            self._lead(self._address, address, 0, 0)
        finally:
            self.finished[address] = (code, shared)

    def stop(self) -> None:
        self._lead(self._address, STOP, 0, 0)

    def follow(self, thread: int) -> None:
        self._follow(self._address, 0, 0, thread)
        _free_lock(int(self._locks[thread]))

    def _free_finished(self) -> None:
        for address in list(self.finished):
            if address not in self._held:
                self.finished.pop(address, None)


def _counters(count: int) -> Integers:
    return aligned_zeros((count, COUNTER_BYTES // 8), np.int64)


def _taken_lock() -> int:
    lock: int = _new_lock()
    _acquire_lock(lock, 1)
    return lock


def _yield_function() -> Any:
    if sys.platform == "win32":
        return ctypes.windll.kernel32.SwitchToThread
    return ctypes.CDLL(None).sched_yield


def _address_of_function(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0
