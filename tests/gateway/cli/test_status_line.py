"""Progress is for a terminal only, and leaves the log and download bars as they would be."""

import sys

from gateway.cli.status_line import loading_status
from gateway.settings import Settings
from tests.support.terminal import on_terminal

# Each step waits for Enter, which is not echoed. The compiler's place is taken by one of them.
PROGRAM = """
import logging, sys, termios
from huggingface_hub.utils import tqdm
from backends.cpu import object_code
from backends.cpu.target import Target
from gateway.cli import logs, status_line

modes = termios.tcgetattr(0)
modes[3] &= ~termios.ECHO
termios.tcsetattr(0, termios.TCSANOW, modes)
status_line.QUIET_SECONDS = 0
status_line.FRAME_SECONDS = 0.01
logs.start_logging("text", requests=False)
with status_line.status("Loading a model"):
    sys.stdin.readline()
    with tqdm(desc="weights", total=2, initial=1, bar_format="{desc} {n}/{total}") as bar:
        sys.stderr.draw("!")
        print("|drawn", end="", flush=True)
        sys.stdin.readline()
        print("\\b" * 6 + " " * 6, end="", flush=True)
        bar.update()
    object_code.run_module = lambda *_, **__: sys.stdin.readline().encode()
    object_code._object_code(Target.host())
    sys.stdin.readline()
print("Serving")
"""


def test_the_line_follows_the_steps_gives_way_to_others_and_leaves_no_trace(tmp_path):
    with on_terminal(sys.executable, "-c", PROGRAM, env={"XDG_CACHE_HOME": str(tmp_path)}) as t:
        t.wait_for(" Loading a model (")
        t.type("\r")
        t.wait_for("|drawn")
        assert t.text == "weights 1/2|drawn"
        t.type("\r")
        t.wait_for(" Compiling the CPU kernels (")
        t.type("\r")
        t.wait_for(" Loading a model (")
        t.type("\r")
        assert t.exit_status() == 0
    assert t.text.splitlines() == [
        "weights 2/2",
        "INFO Compiling the CPU kernels for this machine; later starts skip this",
        "Serving",
    ]


def test_there_is_none_in_a_file_or_among_json_lines(monkeypatch, capsys):
    monkeypatch.setenv("TERM", "xterm")
    stream = sys.stderr

    def stands_in(**settings):
        with loading_status(["a model"], Settings(**settings)):
            return sys.stderr is not stream

    assert not stands_in()
    monkeypatch.setattr(stream, "isatty", lambda: True)
    assert stands_in()
    assert not stands_in(log_format="json")
