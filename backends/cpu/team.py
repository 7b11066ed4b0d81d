"""Tapes of kernel calls, and the threads that run them.

A step is recorded first and then run in one call, so it takes the interpreter lock back once and
wakes its threads once, however many layers it has.
"""

import ctypes
import struct
import sys
import threading
import weakref
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

import numpy as np

from backends.cpu import arguments
from backends.cpu.arguments import COUNTER_BYTES, Instruction, Run
from backends.cpu.buffers import address_of, aligned_zeros
from backends.cpu.library import Library

_KERNEL = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)
_LAYOUTS = {
    record: struct.Struct(
        "q" * len(Instruction._fields)
        + "".join("d" if kind is float else "q" for kind in record.__annotations__.values())
    )
    for record in vars(arguments).values()
    if isinstance(record, type) and issubclass(record, tuple)
}


class Tape:
    def __init__(self) -> None:
        self.instructions: list[bytes] = []

    def add(self, kernel: int, tasks: int, record: tuple[Any, ...]) -> None:
        layout = _LAYOUTS[type(record)]
        self.instructions.append(layout.pack(kernel, tasks, 8 * len(record), *record))


class _Performance:
    """One run of a tape. A late thread may still read it after the run has returned."""

    def __init__(self, library: Library, run: Callable[..., None], tape: Tape, pause: int) -> None:
        count = len(tape.instructions)
        self._library, self._run = library, run
        self._code = np.frombuffer(b"".join(tape.instructions), np.int64)
        self._counters = aligned_zeros((count, COUNTER_BYTES), np.uint8)
        self._record = np.array(
            Run(address_of(self._code), count, address_of(self._counters), pause), np.int64
        )
        self._address = address_of(self._record)

    def join_in(self, thread: int) -> None:
        self._run(self._address, 0, 0, thread)


class Team:
    """The caller of `run` is thread 0; the others sleep between tapes."""

    def __init__(self, library: Library, threads: int) -> None:
        self.threads = threads
        self._library = library
        self._run = _KERNEL(library.address("run"))
        self._yield_thread = _yield_function()
        self._inboxes: list[SimpleQueue[_Performance | None]] = []
        for thread in range(1, threads):
            inbox: SimpleQueue[_Performance | None] = SimpleQueue()
            self._inboxes.append(inbox)
            name = f"kernels-{thread}"
            threading.Thread(target=_help, args=(inbox, thread), name=name, daemon=True).start()
            weakref.finalize(self, inbox.put, None)

    def run(self, tape: Tape) -> None:
        if not tape.instructions:
            return
        performance = _Performance(self._library, self._run, tape, self._yield_thread)
        tape.instructions.clear()
        for inbox in self._inboxes:
            inbox.put(performance)
        performance.join_in(0)


def _help(inbox: SimpleQueue[_Performance | None], thread: int) -> None:
    while (performance := inbox.get()) is not None:
        performance.join_in(thread)


def _yield_function() -> int:
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value or 0
