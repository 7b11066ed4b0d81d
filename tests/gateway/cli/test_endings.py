"""However the command is ended, it is quiet, and leaves nothing running."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

from tests.support.servers import COMMAND, serve_process, wait_until


def run(command, **options):
    return subprocess.run(command, stderr=subprocess.PIPE, text=True, check=False, **options)


@pytest.mark.parametrize("arguments", [["--version"], ["serve", "--help"], ["translate", "--help"]])
def test_a_reader_that_has_left_causes_no_traceback(arguments):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as broken:
        result = run([*COMMAND, *arguments], stdout=broken)
    assert "Traceback" not in result.stderr
    assert "BrokenPipeError" not in result.stderr


def test_a_closed_standard_output_causes_no_traceback():
    result = run([*COMMAND, "--version"], preexec_fn=lambda: os.close(1))
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("module", ["cyclopts", "pydantic", "uvicorn"])
def test_ctrl_c_during_an_import_is_quiet(module):
    program = f"""
import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
def interrupt(event, details):
    if event == "import" and details[0] == {module!r}:
        signal.raise_signal(signal.SIGINT)
sys.addaudithook(interrupt)
from gateway.cli.main import main
main()
"""
    result = run([sys.executable, "-c", program, "serve", "/no/such/model"])
    assert (result.returncode, result.stderr) == (130, "")


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_child_and_its_own_children_end_with_the_server(ending, tmp_path):
    (tmp_path / "slow.py").write_text(
        "import pathlib, sys, time\n"
        "from backends.system.disk_cache import child_output\n"
        "if sys.argv[2:]: child_output('slow', [])\n"
        "pathlib.Path(__file__).with_name('begun').touch()\n"
        "time.sleep(120)\n"
    )
    program = "from backends.system.disk_cache import child_output as c; c('slow', ['nested'])"
    env = os.environ | {"PYTHONPATH": str(tmp_path), "TMPDIR": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", program], env=env) as parent:
        wait_until((tmp_path / "begun").exists)
        children = psutil.Process(parent.pid).children(recursive=True)
        parent.send_signal(ending)
    assert len(children) == 2
    wait_until(lambda: all(map(has_ended, children)))
    assert not list(tmp_path.glob("tmp*"))


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_the_process_exits_with_an_error_once_its_engine_has_died(tiny):
    program = (
        "from gateway.engine.scheduler import Scheduler; Scheduler.step = lambda _: 1 / 0;"
        "from gateway.cli.main import main; main()"
    )
    command = [sys.executable, "-c", program]
    with serve_process(tiny("llama"), "--backend", "cpu", command=command) as client:
        assert client.complete().status_code == 503
        assert client.process.wait(30) == 1
        assert client.log.read_text().splitlines()[-1].startswith("stateroom: The engine has")
