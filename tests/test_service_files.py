"""The examples for systemd and launchd are valid, and start a command that exists."""

import os
import plistlib
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from gateway.cli.commands import app, serve

DEPLOY = Path(__file__).parents[1] / "deploy"


@pytest.fixture
def home(tmp_path):
    """It has a `stateroom` that prints its arguments."""
    program = tmp_path / "stateroom/.venv/bin/stateroom"
    program.parent.mkdir(parents=True)
    program.write_text('#!/bin/sh\necho "$@"\n')
    program.chmod(0o755)
    return tmp_path


def is_serve(arguments):
    command, _, _ = app.parse_args(arguments.split(), exit_on_error=False)
    return command is serve


def test_the_unit_starts_serve_with_flags_that_it_takes():
    assert is_serve(re.search(r"ExecStart=\S+ (.*)", (DEPLOY / "stateroom.service").read_text())[1])


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
def test_systemd_finds_no_fault_in_the_unit(home):
    env = {"PATH": os.environ["PATH"], "HOME": str(home), "XDG_RUNTIME_DIR": str(home)}
    command = ["systemd-analyze", "--user", "verify", DEPLOY / "stateroom.service"]
    result = subprocess.run(command, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "stateroom.service" not in result.stderr


def test_the_agent_starts_serve_and_logs_to_a_file(home):
    path = DEPLOY / "local.stateroom.plist"
    agent = plistlib.loads(path.read_bytes())
    assert agent["Label"] == path.stem
    (home / "Library/Logs").mkdir(parents=True)
    subprocess.run(agent["ProgramArguments"], env={"HOME": str(home)}, check=True)
    assert is_serve((home / "Library/Logs/stateroom.log").read_text())
