"""scripts/setup, in a copy, with programs that only note how they were called."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.terminal import on_terminal

ROOT = Path(__file__).parents[1]
NOTICE = "No NVIDIA card was found"
INDEX = "https://index.test/cpu"
PYTHON = """
case "$*" in
  "-m venv "*) mkdir -p "$3/bin"; cp "$0" "$3/bin/python"; cp "${0%/*}/pip" "$3/bin/pip" ;;
  *find_spec*) [ -z "$HAS_TORCH" ] ;;
esac
"""
PROGRAMS = {
    "python3": PYTHON,
    "pip": 'echo "$*" >>"$CALLS"; echo "pip runs"; case "$*" in *wrong.test*) exit 1 ;; esac',
    "uname": 'echo "${SYSTEM:-Linux}"',
    "nvidia-smi": '[ -n "$CARD" ] || { echo "No devices"; exit 6; }; echo "GPU 0: $CARD"',
}
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it asks only where /proc is")


class Copy:
    def __init__(self, folder):
        self.script = folder / "scripts/setup"
        self._calls = folder / "calls"
        for name in ("scripts/setup", "pyproject.toml", "constraints.txt"):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
        (folder / "bin").mkdir()
        for name, body in PROGRAMS.items():
            (folder / "bin" / name).write_text(f"#!/bin/sh\n{body}\n")
            (folder / "bin" / name).chmod(0o755)
        self.env = {"PATH": f"{folder / 'bin'}:{os.environ['PATH']}", "CALLS": str(self._calls)}
        self.env |= dict.fromkeys(["CI", "PYTHON", "TORCH_INDEX"], "")

    @property
    def calls(self):
        return self._calls.read_text().splitlines() if self._calls.exists() else []

    def run(self, **env):
        """Its input stays open, so a question would wait for ever."""
        reader, writer = os.pipe()
        with os.fdopen(reader) as stdin, os.fdopen(writer, "w"):
            return subprocess.run(
                [self.script],
                stdin=stdin,
                env=self.env | env,
                capture_output=True,
                text=True,
                timeout=60,
            )


@pytest.fixture
def copy(tmp_path):
    return Copy(tmp_path / "a clone")


def test_with_no_terminal_the_notice_comes_before_pip_and_nothing_waits(copy):
    result = copy.run()
    assert (result.returncode, result.stdout) == (0, "")
    assert result.stderr.index(NOTICE) < result.stderr.index("pip runs")
    assert copy.calls == ["install --quiet -c constraints.txt -e ."]
    assert copy.run().stderr == ""


@pytest.mark.parametrize("env", [{"CARD": "H100"}, {"SYSTEM": "Darwin"}, {"HAS_TORCH": "1"}])
def test_there_is_no_notice_where_no_cuda_would_be_fetched_in_vain(copy, env):
    assert NOTICE not in copy.run(**env).stderr
    assert len(copy.calls) == 1


def test_torch_comes_first_and_only_from_the_named_index(copy):
    assert NOTICE not in copy.run(TORCH_INDEX=INDEX).stderr
    torch, project = copy.calls
    assert f"--no-deps --index-url {INDEX} " in torch
    assert torch.endswith(" torch")
    assert INDEX not in project


def test_a_wrong_index_fails_and_does_not_fall_back_on_cuda(copy):
    assert copy.run(TORCH_INDEX="https://wrong.test").returncode != 0
    assert len(copy.calls) == 1


@on_linux
@pytest.mark.parametrize(
    ("keys", "installs"),
    [("\r", 1), (f"n\r{INDEX}\r", 2), (f"pip3 install torch --index-url {INDEX}\r", 2), ("\3", 0)],
)
def test_on_a_terminal_nothing_is_fetched_until_the_user_has_chosen(copy, keys, installs):
    with on_terminal("bash", copy.script, env=copy.env) as terminal:
        terminal.wait_for("Address:")
        assert copy.calls == []
        terminal.type(keys)
        terminal.exit_status()
    assert len(copy.calls) == installs
    assert sum(f"--index-url {INDEX} " in call for call in copy.calls) == (installs == 2)
    assert not any("--quiet" in call for call in copy.calls)


@on_linux
@pytest.mark.parametrize("line", ['CI=true "$0"', 'set -m; "$0" & wait $!'])
def test_neither_ci_nor_a_background_job_is_asked_on_a_terminal(copy, line):
    with on_terminal("bash", "-c", line, copy.script, env=copy.env) as terminal:
        assert terminal.exit_status() == 0
    assert NOTICE in terminal.text
    assert len(copy.calls) == 1
