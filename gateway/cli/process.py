"""How the process ends when its user, or its reader, has had enough."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

# As a shell reports a process that SIGINT or SIGPIPE ended.
INTERRUPTED = 130
READER_LEFT = 141


@contextmanager
def exiting_at_once_on_ctrl_c() -> Iterator[None]:
    """For where a KeyboardInterrupt could become another error, or wait for other threads."""
    previous = signal.getsignal(signal.SIGINT)
    if previous != signal.SIG_IGN:
        signal.signal(signal.SIGINT, lambda *_: os._exit(INTERRUPTED))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


def open_closed_streams() -> None:
    """Otherwise the next socket or file would take a standard stream's number."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_RDWR), mode))


def discard_output() -> None:
    """After a broken pipe, so that Python does not try to flush it again as it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
