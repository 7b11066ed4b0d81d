"""What the command says while it works. It all goes to standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console
from rich.markup import escape
from rich.progress import Progress

from gateway.cli.terminal import printable


class Report:
    def __init__(self) -> None:
        self.failures = 0
        self._console = Console(stderr=True, highlight=False, markup=False, emoji=False)

    def say(self, line: str) -> None:
        self._console.out(printable(line))

    def skipped(self, path: Path, reason: str) -> None:
        self.say(f"skipped {path}: {reason}")

    def failed(self, message: str) -> None:
        self.failures += 1
        self.say(f"stateroom: {message}")

    @contextmanager
    def progress(self, title: str, *, to_stdout: bool) -> Iterator[Callable[[int, int], None]]:
        """Gives a function that takes the sentences done, and their number."""
        # Where the translation itself is on the screen, it is its own progress bar.
        hidden = (to_stdout and sys.stdout.isatty()) or not self._console.is_terminal
        bar = Progress(console=self._console, transient=True, redirect_stdout=False, disable=hidden)
        with bar:
            task = bar.add_task(escape(printable(title)))
            yield lambda done, total: bar.update(task, completed=done, total=total or None)
