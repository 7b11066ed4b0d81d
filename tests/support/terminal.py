"""A program on a real pseudo-terminal, and the screen that its user would see."""

import os
from contextlib import contextmanager, suppress

import pexpect
import pyte

from tests.support.servers import wait_until

ROWS = 60
COLUMNS = 200


class Terminal:
    def __init__(self, process):
        self.process = process
        self.raw = ""  # with the escape sequences
        self.screen = pyte.Screen(COLUMNS, ROWS)
        self.screen.write_process_input = process.send  # it answers "where is the cursor?"
        self._stream = pyte.Stream(self.screen)

    @property
    def text(self):
        return "\n".join(line.rstrip() for line in self.screen.display).rstrip()

    def type(self, keys):
        self.process.send(keys)

    def paste(self, text):
        """As a terminal does it: marked, if the program has asked for that."""
        text = text.replace("\n", "\r")
        is_bracketed = self.raw.rfind("\x1b[?2004h") > self.raw.rfind("\x1b[?2004l")
        self.type(f"\x1b[200~{text}\x1b[201~" if is_bracketed else text)

    def wait_for(self, text):
        self.wait_until(lambda: text in self.text)

    def wait_until(self, condition):
        try:
            wait_until(lambda: self._read() or condition(), 60)
        except AssertionError:
            raise AssertionError(f"It never came. The screen:\n{self.text}") from None

    def exit_status(self):
        self.wait_until(self.process.eof)
        self.process.wait()
        return self.process.exitstatus

    def _read(self):
        with suppress(pexpect.TIMEOUT, pexpect.EOF):
            while True:
                output = self.process.read_nonblocking(65536, timeout=0)
                self.raw += output
                self._stream.feed(output)


@contextmanager
def on_terminal(program, *arguments, env=None):
    process = pexpect.spawn(
        str(program),
        list(map(str, arguments)),
        env=os.environ | {"TERM": "xterm"} | (env or {}),
        dimensions=(ROWS, COLUMNS),
        encoding="utf-8",
    )
    process.delaybeforesend = None
    try:
        yield Terminal(process)
    finally:
        process.close(force=True)
