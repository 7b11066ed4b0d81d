"""A line on the terminal that says what is being waited for, and for how long.

It gives way to all else that is written to standard error, such as the log and download bars.
rich has one too, but it takes long to import, and it breaks up bars that redraw themselves.
"""

import logging
import os
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import (
    AbstractContextManager,
    contextmanager,
    nullcontext,
    redirect_stderr,
    suppress,
)
from itertools import cycle
from typing import Any, TextIO, cast

from backends.system import slow_steps
from gateway.cli.terminal import printable
from gateway.settings import DEFAULT_MODEL, ModelEntry, Settings

QUIET_SECONDS = 0.5  # it appears once nothing has been written for so long
FRAME_SECONDS = 0.25
ERASE_LINE = "\r\x1b[K"


class StatusLine:
    """Stands in for standard error, so that it can erase itself before others write."""

    def __init__(self, terminal: TextIO, title: str) -> None:
        self._terminal = terminal
        self._title = title
        self.step: str | None = None  # shown in place of the title
        self._lock = threading.RLock()
        self._is_shown = False
        self._line_is_free = True
        self._began_at = time.monotonic()
        self._written_at = self._began_at

    def __getattr__(self, name: str) -> Any:
        return getattr(self._terminal, name)

    def write(self, text: str) -> int:
        with self._lock:
            if text:
                self.erase()
                self._line_is_free = text.endswith(("\n", "\r"))  # a bar keeps its line
                self._written_at = time.monotonic()
            return self._terminal.write(text)

    def draw(self, spinner: str) -> None:
        with self._lock:
            now = time.monotonic()
            if not self._line_is_free or now - self._written_at < QUIET_SECONDS:
                return
            clock = f" ({now - self._began_at:.0f} s)"
            # A line that wrapped could not be erased.
            columns = os.get_terminal_size(self._terminal.fileno()).columns or 80
            text = f"{spinner} {printable(self.step or self._title)}"[: columns - len(clock) - 1]
            self._is_shown = True
            self._terminal.write(f"{ERASE_LINE}{text}{clock}")
            self._terminal.flush()

    def erase(self) -> None:
        with self._lock:
            if self._is_shown:
                self._is_shown = False
                self._terminal.write(ERASE_LINE)
                self._terminal.flush()


class StepListener(logging.Handler):
    def __init__(self, line: StatusLine) -> None:
        super().__init__()
        self._line = line

    def emit(self, record: logging.LogRecord) -> None:
        self._line.step = getattr(record, "step", None)


def loading_status(
    models: Sequence[str | ModelEntry], settings: Settings
) -> AbstractContextManager[None]:
    if settings.log_format == "json":
        return nullcontext()
    names = [model if isinstance(model, str) else model.model for model in models]
    default = "the models" if settings.on_demand else DEFAULT_MODEL
    return status(f"Loading {', '.join(names) or default}")


@contextmanager
def status(title: str) -> Iterator[None]:
    """Does nothing unless standard error is a terminal."""
    if not sys.stderr.isatty() or os.environ.get("TERM") == "dumb":
        yield
        return
    line = StatusLine(sys.stderr, title)
    done = threading.Event()
    thread = threading.Thread(target=_animate, args=(line, done), daemon=True)
    with redirect_stderr(cast(TextIO, line)), _following_steps(line):
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
            line.erase()


def _animate(line: StatusLine, done: threading.Event) -> None:
    spinners = cycle("|/-\\")
    with suppress(OSError):  # the terminal has gone
        while not done.wait(FRAME_SECONDS):
            if not _is_in_background(line.fileno()):
                line.draw(next(spinners))


def _is_in_background(terminal: int) -> bool:
    """After `stateroom serve &`, the line is the shell's."""
    with suppress(OSError):
        return os.tcgetpgrp(terminal) != os.getpgrp()
    return False


@contextmanager
def _following_steps(line: StatusLine) -> Iterator[None]:
    listener = StepListener(line)
    slow_steps.log.setLevel(logging.DEBUG)
    slow_steps.log.propagate = False
    slow_steps.log.addHandler(listener)
    try:
        yield
    finally:
        slow_steps.log.removeHandler(listener)
        slow_steps.log.propagate = True
        slow_steps.log.setLevel(logging.NOTSET)
